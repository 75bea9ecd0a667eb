"""Inspect's own contract suite for sandboxes. It is a private module, so constraints.txt pins Inspect's version."""

import pytest
from inspect_ai.util import SandboxUserUnsupportedError
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from murmur.integrations.inspect_ai import MurServer

pytestmark = [pytest.mark.integration, pytest.mark.anyio]

ADD_A_USER = ("test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user")
# Some checks expect a file's mode to bind the usual user, so that cannot be root, here or in Inspect's own sandbox.
SEVERAL_USERS = {"user": "nobody", "setup": {"user": "root", "run": "chown nobody ."}}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["here", "served"])
async def sandbox_env(request, in_project, monkeypatch):
    config, has_users = None, in_project.env["MURMUR_ENGINE"] != "bubblewrap"
    if request.param == "served":
        if not has_users:
            pytest.skip("the whole suite runs on a server with Docker")
        arguments = request.getfixturevalue("sandbox_server").arguments("root")
        monkeypatch.setenv("MURMUR_A2A_TOKEN", arguments.pop("token"))
        config = MurServer(**arguments, user="nobody")
    elif has_users:
        config = str(in_project.write("murmur.yaml", {"name": "checks", "version": "1.0.0", "sandbox": SEVERAL_USERS}))
    elif request.node.originalname in ADD_A_USER:
        pytest.skip("bubblewrap has one user")
    provider = registry_find_sandboxenv("mur")
    environments = await provider.sample_init("contract", config, {})
    yield environments["default"]
    await provider.sample_cleanup("contract", config, environments, False)


@pytest.mark.parametrize("project", ["bubblewrap"], indirect=True)
async def test_with_no_docker_daemon_a_sample_falls_back_to_bubblewrap(in_project, monkeypatch, tmp_path):
    monkeypatch.delenv("MURMUR_ENGINE")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    provider = registry_find_sandboxenv("mur")
    await provider.sample_cleanup("contract", None, await provider.sample_init("contract", None, {}), False)
    (session,) = in_project.sessions()
    assert session.event("session_start")["engine"] == "bubblewrap"


async def test_with_no_manifest_commands_run_as_root_where_the_engine_has_users(in_project):
    provider = registry_find_sandboxenv("mur")
    environments = await provider.sample_init("contract", None, {})
    try:
        if in_project.env["MURMUR_ENGINE"] == "bubblewrap":
            with pytest.raises(SandboxUserUnsupportedError, match="has only the user"):
                await environments["default"].exec(["true"], user="root")
        else:
            assert (await environments["default"].exec(["sh", "-c", "useradd ann && whoami"])).stdout == "root\n"
    finally:
        await provider.sample_cleanup("contract", None, environments, False)
