"""A sandbox lasts while its caller renews it, can be attached to again, and ends with its server."""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from murmur import MurError, Sandbox
from tests.remote.conftest import attach, refused
from tests.serve.served import Served
from tests.support.engines import processes_of
from tests.support.project import Recorded, eventually


def test_a_detached_sandbox_runs_on_and_is_attached_to_with_its_files_variables_and_trace(open_box, sandbox_server):
    first = open_box(env={"A": "kept"}, allow=["a.test"])
    first.write_file("file", "kept")
    first.spawn("until [ -e go ]; do sleep 0.01; done; head -c 9000000 /dev/zero && touch lived")
    first.detach()
    with refused("E-API-002", "is closed"):
        first.exec("true")
    with attach(sandbox_server, first.session_id) as again:
        script = "touch go; until [ -e lived ]; do sleep 0.01; done; echo $A $(cat file)"
        assert (again.exec(script, timeout=60).stdout, again.allow) == ("kept kept\n", ["a.test"])
    assert again.trace.read_bytes() == (sandbox_server.sessions / first.session_id / "trace.jsonl").read_bytes()
    with refused("E-API-006", "there is no sandbox"):
        attach(sandbox_server, first.session_id).start()


def test_a_local_sandbox_cannot_be_detached(in_project):
    in_project.use_engine("bubblewrap")
    with Sandbox(engine="bubblewrap") as box, refused("E-API-002", "only a sandbox on a server"):
        box.detach()


def test_a_sandbox_outlasts_its_lifetime_only_while_its_caller_lives(project, sandbox_server):
    project.launcher = [sys.executable, "-c"]
    program = f"""
import murmur
with murmur.Sandbox(**{sandbox_server.arguments()!r}, lifetime=2) as box:
    print(box.exec("sleep 2.5").exit_code, box.session_id, flush=True)
    box.exec("sleep 1000")
"""
    process = project.start(program)
    exit_code, session_id = process.stdout.readline().split()
    process.send_signal(signal.SIGKILL)
    (ended,) = eventually(lambda: Recorded(sandbox_server.sessions / session_id).events("session_end"))
    assert (exit_code, ended["exit_status"], "lifetime ran out" in ended["error"]) == ("0", "failed", True)
    eventually(lambda: not processes_of(session_id))
    with refused("E-API-006", "lifetime ran out"):
        attach(sandbox_server, session_id).start()


def test_a_sandbox_that_another_client_closes_is_closed_for_both(open_box, sandbox_server):
    box = open_box()
    process = box.spawn("sleep 1000")
    attach(sandbox_server, box.session_id).start().close()
    with pytest.raises(MurError, match=r"is closed|no sandbox"):
        process.wait(60)


def test_a_stopping_server_ends_its_sandboxes_and_their_work_still_comes_back(in_project):
    in_project.use_engine("bubblewrap")
    in_project.write("served/murmur.yaml", {"name": "only", "version": "1"})
    in_project.write("broken/murmur.yaml", {"name": "broken", "version": "1", "sandbox": {"setup": "exit 4"}})
    (work := in_project.folder / "work").mkdir()
    server = Served(in_project, ["served", "broken", "--sandboxes", "--drain-seconds", 1, "--sessions", "sessions"])
    with pytest.raises(MurError, match="exit") as failed:
        Sandbox(url=server.url, template="broken").start()
    assert (failed.value.code, str(in_project.folder) in json.dumps(vars(failed.value), default=str)) == (
        "E-RUN-015",
        False,
    )
    assert "a server's set-up never has them" in failed.value.hint
    with Sandbox(url=server.url, template="only", workdir=work) as box, ThreadPoolExecutor() as threads:
        running = threads.submit(box.exec, "echo saved > file; sleep 1000")
        eventually(lambda: not box.exec(["ls", "file"]).exit_code)
        server.stop()
        with refused("E-RUN-001", "its server shut down"):
            running.result()
    assert ((work / "file").read_text(), processes_of(box.session_id)) == ("saved\n", [])
    assert Recorded(box.trace.parent).event("session_end")["exit_status"] == "failed"
