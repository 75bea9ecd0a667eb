"""What makes the runtime cheap to start and to keep, seen from the host's end of a real sandbox."""

import asyncio
import os
import signal
from contextlib import closing
from pathlib import Path

import pytest

from murmur.engines import bootstrap
from murmur.engines.command import OutputBuffer
from murmur.engines.kubernetes.pod import KEEP_ALIVE
from murmur.manifest.capsule import load_capsule
from murmur.sandbox import recorded
from murmur.sandbox.file_sync import FileSync
from murmur.trace.events import SessionStart
from murmur.workspace.folder import SessionFolder
from murmur.workspace.layout import Layout
from murmur.workspace.workspace import Workspace, WorkspaceSource
from murmur_sandbox.protocol import Run


@pytest.fixture
def in_a_sandbox(project, monkeypatch):
    project.use_engine("bubblewrap")
    project.scripted(sandbox={"engine": "bubblewrap"})
    monkeypatch.setenv("HOME", str(project.home))

    async def perform(work):
        async with (
            recorded.create_sandbox(load_capsule(project.folder, print), WorkspaceSource(), print) as sandbox,
            sandbox.running(SessionStart(), print),
        ):

            async def bash(script):
                output = OutputBuffer(4096, 0)
                command = sandbox.runtime.run(Run(["bash", "-c", script], sandbox.environment))
                await command.communicate(output.write, output.write)
                return bytes(output).decode().split()

            await sandbox.supervise(work(sandbox, bash))

    yield lambda work: asyncio.run(perform(work))
    bootstrap.runtime_bundle.cache_clear()


def test_another_python_compiles_the_source_and_only_commands_volunteer_to_be_killed(in_a_sandbox, monkeypatch):
    monkeypatch.setattr(bootstrap, "MAGIC_NUMBER", b"another")
    monkeypatch.setattr(bootstrap, "_bytecode", lambda _: b"unreadable")
    bootstrap.runtime_bundle.cache_clear()

    async def work(sandbox, bash):
        await bash("(until [ -e go ]; do sleep 0.01; done; cat /proc/{self,1}/oom_score_adj > new; mv new seen) &")
        (sandbox.layout.workdir / "go").touch()  # not by a command, which could look while it is being started
        while not (seen := sandbox.layout.workdir / "seen").exists():
            await asyncio.sleep(0.01)
        assert seen.read_text() == "1000\n" + Path("/proc/self/oom_score_adj").read_text()
        assert await bash("yes | true; echo ${PIPESTATUS[0]}") == [str(128 + signal.SIGPIPE)]

    in_a_sandbox(work)


def test_the_frame_that_keeps_a_pods_channel_open_is_ignored(in_a_sandbox):
    async def work(sandbox, bash):
        sandbox.runtime.channel.attachment.write(KEEP_ALIVE)
        assert await bash("echo alive") == ["alive"]

    in_a_sandbox(work)


def test_the_workdir_is_polled_only_while_some_process_is_in_the_sandbox(in_a_sandbox, monkeypatch):
    polls = asyncio.Queue()
    monkeypatch.setattr(recorded, "POLL_SECONDS", 0.001)
    monkeypatch.setattr(Workspace, "check", lambda _: polls.put(None))

    async def until_polling_stops():
        with pytest.raises(TimeoutError):  # noqa: PT012
            while True:
                await asyncio.wait_for(polls.get(), 0.1)

    async def work(sandbox, bash):
        await until_polling_stops()
        await bash("setsid sleep 600 >/dev/null 2>&1 &")  # outside the command's group, and holding none of its pipes
        for _ in range(polls.qsize() + 20):
            await asyncio.wait_for(polls.get(), 30)
        sandbox.runtime.purge()
        await until_polling_stops()

    in_a_sandbox(work)


def test_a_file_of_any_name_crosses_the_channel_and_what_cannot_is_named(in_a_sandbox, tmp_path):
    """As from a Pod, whose `out/` is copied to another folder."""

    async def work(sandbox, bash):
        await bash(f"cd out; touch a\u3000b $'a\\nb' $'\\xe9' {'c' * 255}; ln -s . link; mkfifo pipe")
        with closing(SessionFolder(Layout("copy", tmp_path / "copy", tmp_path / "copy"))) as folder:
            sync = FileSync(sandbox.runtime, folder, sandbox.layout, print)
            await sync.collect()
        assert set(os.listdir(tmp_path / "copy/out")) == {"a\u3000b", "a\nb", "\udce9", "c" * 255}
        (warning,) = sync.take_warnings()
        assert warning == "left behind, since it is not a regular file that can be read: out/link, out/pipe"

    in_a_sandbox(work)
