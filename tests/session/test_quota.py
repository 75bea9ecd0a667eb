"""The limit on a workdir's size. The default is too large to reach in a test, so it is lowered here."""

import asyncio

import pytest

from murmur.errors import MurError
from murmur.manifest.capabilities import Resources
from murmur.workspace.quota import Quota

MIB = 1 << 20


def test_the_default_limit_is_on_what_a_session_adds_to_a_large_project(tmp_path):
    async def session(resources, *added):
        quota = Quota(tmp_path, tmp_path / ".murmur/session", [], resources)
        await quota.check()
        for name in added:
            (tmp_path / name).write_bytes(bytes(40 * MIB))
            await quota.check()

    (tmp_path / "data").write_bytes(bytes(8 * MIB))
    default = Resources.model_construct(set(), workdir_max_bytes=4 * MIB)
    asyncio.run(session(default))
    with pytest.raises(MurError, match="over its limit of 4,194,304"):
        asyncio.run(session(Resources(workdir_max_bytes=4 * MIB)))
    with pytest.raises(MurError, match="over its limit of 12,58"):
        asyncio.run(session(default, "more"))
