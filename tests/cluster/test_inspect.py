"""Inspect's own contract suite for sandboxes, against the Service of two replicas."""

import pytest
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from murmur.integrations.inspect_ai import MurServer
from tests.cluster.release import TOKENS

pytestmark = [pytest.mark.cluster, pytest.mark.anyio, pytest.mark.timeout(600)]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def sandbox_env(replicated, in_project, monkeypatch):
    monkeypatch.setenv("MURMUR_A2A_TOKEN", TOKENS["alice"])
    # Some checks expect a file's mode to bind the usual user, so that cannot be root.
    config = MurServer(url=replicated.url, template="checks", user="nobody")
    provider = registry_find_sandboxenv("mur")
    environments = await provider.sample_init("contract", config, {})
    yield environments["default"]
    await provider.sample_cleanup("contract", config, environments, False)
