"""The OpenAI Agents SDK with our client: its runner against a stand-in for OpenAI's API, and its sessions directly."""

import asyncio
import io
import json
import sys
from pathlib import Path

import httpx
import pytest
from agents.sandbox import Manifest
from agents.sandbox.entries import File, LocalDir
from agents.sandbox.errors import (
    ExecTimeoutError,
    ExecTransportError,
    InvalidManifestPathError,
    WorkspaceReadNotFoundError,
)
from agents.sandbox.manifest import Environment
from agents.sandbox.snapshot import LocalSnapshotSpec
from agents.sandbox.types import User

from murmur import MurError
from murmur.integrations.openai_agents import MurSandboxClient
from tests.manual.pages import PAGES
from tests.support.providers import KEY, Answer, Responses

pytestmark = pytest.mark.integration


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def client(beyond, in_project):
    return MurSandboxClient(exposed_ports=[8000])


def call(name, given):
    return Answer("", [{"name": name, "input": given}])


def test_the_manuals_agent_edits_and_runs_a_file_under_the_policy(project, beyond):
    blocks = PAGES["guides/frameworks.md"].blocks
    project.write("fix.py", next(block.text for block in blocks if block.file == "fix.py"))
    project.write("src/add.py", "print(3 - 2)\n")
    patch = "*** Begin Patch\n*** Update File: src/add.py\n@@\n-print(3 - 2)\n+print(3 + 2)\n*** End Patch"
    fetch = "curl -s http://packages.example.com; curl -sf http://unlisted.test; echo key=$OPENAI_API_KEY."
    commands = [call("exec_command", {"cmd": each, "yield_time_ms": 30000}) for each in ("python3 src/add.py", fetch)]
    project.launcher = [sys.executable]
    with Responses([call("apply_patch", patch), *commands, "It adds now."]) as provider:
        env = {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{provider.url}/v1"}
        done = project.mur("fix.py", env=env | {"OPENAI_DEFAULT_MODEL": provider.models[0]})
    assert (done.stdout, done.stderr, provider.refusals) == ("It adds now.\n", "", [])

    _, ran, fetched = (each["output"] for each in provider.requests[-1].body["input"] if "output" in each)
    assert (ran.endswith("\n5\n"), fetched.endswith("\nhello\nkey=.\n")) == (True, True), ran + fetched
    assert (project.folder / "src/add.py").read_text() == "print(3 - 2)\n"
    (session,) = project.sessions()
    decisions = {event["host"]: event["decision"] for event in session.events("network")}
    assert (decisions, beyond.connections) == ({"packages.example.com": "allowed", "unlisted.test": "denied"}, 1)
    assert (session.event("session_end")["exit_status"], project.sandboxes_of(session)) == ("ok", [])


@pytest.mark.anyio
async def test_a_session_has_its_manifest_and_raises_the_sdks_errors(project, client):
    project.write("tools/run", "#!/bin/sh\necho $GREETING from $PWD\n").chmod(0o755)
    entries = {"a/b.bin": File(content=b"\xff\r\n"), "tools": LocalDir(src=Path("tools"))}
    manifest = Manifest(entries=entries, environment=Environment(value={"GREETING": "hello"}))
    async with await client.create(manifest=manifest) as session:
        assert (await session.exec("tools/run")).stdout == b"hello from /workspace\n"
        assert (await session.read(Path("a/b.bin"))).read() == b"\xff\r\n"
        assert sorted(Path(each.path).name for each in await session.ls(".")) == ["a", "tools"]
        assert b"NUL" in (await session.exec("echo \0")).stderr
        with pytest.raises(WorkspaceReadNotFoundError):
            await session.read(Path("missing"))
        await session.exec("ln -s /tmp outside")
        with pytest.raises(InvalidManifestPathError):
            await session.write(Path("outside/file"), io.BytesIO())
        with pytest.raises(ExecTimeoutError):
            await session.exec("sleep 100", timeout=0.2)
    assert not await session.running()
    with pytest.raises(ExecTransportError):
        await session.exec("true")


@pytest.mark.anyio
async def test_a_command_outlasts_its_call_and_takes_input(project, client):
    async with await client.create() as session:
        server = await session.pty_exec_start("exec python3 -m http.server 8000", yield_time_s=0)
        await session.write(Path("page"), io.BytesIO(b"served"))
        url = (await session.resolve_exposed_port(8000)).url_for("http")
        assert (await asyncio.to_thread(httpx.get, f"{url}page", timeout=60)).text == "served"
        ended = await session.pty_write_stdin(session_id=server.process_id, chars="\x03", yield_time_s=30)
        assert (ended.process_id, b"Keyboard interrupt" in ended.output) == (None, True)

        counter = await session.pty_exec_start("wc -l >&2; exit 3", tty=True, yield_time_s=0)
        ended = await session.pty_write_stdin(session_id=counter.process_id, chars="a\nb\n\x04", yield_time_s=30)
        assert (ended.output, ended.exit_code) == (b"2\n", 3)
        assert (await session.pty_exec_start("sleep 100 & echo left", yield_time_s=30)).exit_code == 0
        await session.pty_exec_start("sleep 100", yield_time_s=0)
    assert 137 in project.sessions()[0].exit_codes


@pytest.mark.anyio
async def test_a_session_resumes_in_its_sandbox_or_else_from_its_snapshot(project, client):
    manifest = Manifest(entries={"secret": File(content=b"old", ephemeral=True)})
    first = await client.create(manifest=manifest, snapshot=LocalSnapshotSpec(base_path=project.home / "snapshots"))
    await first.start()
    await first.exec("echo made >file; ln -s /usr/bin/env link; echo new >secret; echo live >/tmp/mark")
    async with await client.resume(first.state) as same:
        assert (await same.exec("cat file /tmp/mark")).stdout == b"made\nlive\n"

    other, stored = MurSandboxClient(), json.dumps(client.serialize_session_state(same.state))
    async with await other.resume(other.deserialize_session_state(json.loads(stored))) as restored:
        assert (await restored.exec("./link cat file secret /tmp/mark")).stdout == b"made\nold"
    assert [project.sandboxes_of(session) for session in project.sessions()] == [[], []]


@pytest.mark.anyio
@pytest.mark.parametrize("project", ["docker"], indirect=True)
async def test_with_root_a_manifest_may_have_users_and_any_root_folder(project, client):
    manifest = Manifest(root="/srv/app", users=[User(name="ada")])
    with pytest.raises(MurError, match="root cannot be made"):
        await (await client.create(manifest=manifest)).start()
    async with await MurSandboxClient(user="root").create(manifest=manifest) as session:
        assert (await session.exec("whoami; pwd", user="ada")).stdout == b"ada\n/srv/app\n"
    assert not any(map(project.sandboxes_of, project.sessions()))


@pytest.mark.anyio
@pytest.mark.parametrize("project", ["bubblewrap"], indirect=True)
async def test_a_client_with_a_url_has_its_sessions_on_that_server(in_project, sandbox_server):
    client = MurSandboxClient(**sandbox_server.arguments())
    async with await client.create(manifest=Manifest(entries={"a": File(content=b"given")})) as session:
        assert (await session.exec("cat a")).stdout == b"given"
    await client.delete(session)
    (recorded,) = in_project.sessions()
    assert (sandbox_server.sessions / recorded.id).exists()
