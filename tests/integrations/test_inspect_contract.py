"""Inspect's own contract suite for sandboxes. It is a private module, so constraints.txt pins Inspect's version."""

import pytest
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

pytestmark = [pytest.mark.integration, pytest.mark.anyio]

NEED_ROOT = ("test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def sandbox_env(request, in_project):
    if request.node.originalname in NEED_ROOT:
        request.applymarker(pytest.mark.xfail(reason="it adds a user, which takes a writable root", strict=True))
    provider = registry_find_sandboxenv("mur")
    environments = await provider.sample_init("contract", None, {})
    yield environments["default"]
    await provider.sample_cleanup("contract", None, environments, False)
