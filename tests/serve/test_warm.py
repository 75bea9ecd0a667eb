"""Sandboxes that are started before anyone asks for one."""

import json
import shutil
import subprocess
import time
from datetime import datetime
from itertools import pairwise

from murmur.manifest.schema import TraceRetention
from murmur.serve import cleanup
from murmur.trace.addresses import traces_in
from murmur.trace.writer import TraceWriter
from murmur.workspace.retention import apply_retention
from tests.a2a.capsules import HELD, note_of
from tests.serve.served import attached, files_of, state_of
from tests.support.project import Project, Recorded, bash, eventually
from tests.support.tempo import Tempo


def await_warm(served, count):
    """The last of the first `count` to be ready."""
    ready = eventually(lambda: served.logged("warm sandbox ready")[count - 1 :])
    return Recorded(served.project.folder / "workdir" / ready[0]["session_id"])


def test_a_warm_sandbox_is_used_once_and_is_no_session_until_then(project, server):
    project.use_engine("bubblewrap")
    replies = [bash("cat in/note >> tally; cp tally out/"), "done"]
    project.scripted(replies, lifecycle={"after_task": "exit"}, sandbox={"setup": {"run": ["printf 0 > tally"]}})
    with Tempo() as tempo:
        project.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = tempo.otlp_url
        served = server("--warm", 1, "--audit-stdout")
        first = await_warm(served, 1)
        assert (served.gauge("sessions"), served.gauge("warm_sandboxes")) == (0, 1)
        assert first.event("setup")["exit_code"] == 0
        assert (traces_in(first.folder.parent), served.audited()) == ([], [])

        def send(note):
            return served.caller().send(blocking=True, contextId="one", parts=[attached("note", note)])

        tasks = [send(b"1")]
        second = await_warm(served, 2)
        tasks.append(send(b"2"))
        unused = await_warm(served, 3)
        assert project.sandboxes_of(unused)
        served.stop()
        exported = str(tempo.spans())

    assert [served.session_of(task) for task in tasks] == [first, second] == project.sessions()
    assert [files_of(task) for task in tasks] == [{"tally": b"01"}, {"tally": b"02"}]
    assert [len(event["message_ids"]) for event in second.events("inference")] == [5, 7]  # the stored conversation
    assert [each.id in exported for each in (first, second, unused)] == [True, True, False]
    assert sorted(served.audited(), key=lambda event: event["session_id"]) == first.events() + second.events()
    assert len(traces_in(first.folder.parent)) == 2
    assert not unused.folder.exists()
    assert not project.sandboxes_of(unused)


def test_a_warm_sandbox_outlasts_the_idle_limit_and_one_that_dies_is_replaced(project, server):
    project.use_engine("docker")
    project.scripted([bash("true"), "done"])
    served = server("--warm", 1, "--idle-seconds", 1)
    doomed = await_warm(served, 1)
    time.sleep(1.2)
    (container,) = project.sandboxes_of(doomed)
    subprocess.run(["docker", "kill", container["Id"]], check=True, capture_output=True)
    eventually(lambda: not served.gauge("warm_sandboxes"))
    task = served.caller().send(blocking=True)
    assert state_of(task) == "completed"
    assert served.session_of(task) != doomed
    unused = await_warm(served, 2)
    served.stop()
    assert project.sessions() == [served.session_of(task)]
    assert not project.sandboxes_of(unused)


def test_a_message_is_served_when_the_sessions_folder_has_been_cleared(project, server):
    project.use_engine("bubblewrap")
    project.scripted([bash("true"), "done"])
    served = server("--warm", 1)
    deleted = await_warm(served, 1)
    shutil.rmtree(deleted.folder.parent)
    assert state_of(served.caller().send(blocking=True)) == "completed"
    eventually(lambda: not project.sandboxes_of(deleted))


def test_a_sweep_spares_a_session_that_another_server_takes_meanwhile(tmp_path, monkeypatch):
    def warm(name):
        (tmp_path / name).mkdir()
        writer = TraceWriter(tmp_path / name, name)
        writer.withhold()
        return writer

    def remove_slowly(folder, _):
        shutil.rmtree(folder)
        if folder.name == "ses_left":
            taken.publish()
            taken.close()

    warm("ses_left").close()
    taken = warm("ses_taken")
    monkeypatch.setattr(cleanup, "remove_session", remove_slowly)
    cleanup.sweep_unused(tmp_path)
    assert [folder.name for folder in tmp_path.iterdir()] == ["ses_taken"]


def test_a_warm_sandbox_keeps_to_the_limit_and_gives_up_its_place_to_a_message(project, server):
    project.use_engine("bubblewrap")
    for name in ("left", "right"):
        Project(project.folder / name, project.home).scripted([HELD, "done"], name=name)
    served = server("--warm", 2, "--max-sessions", 1, paths=["left", "right"])
    warm = await_warm(served, 1)
    assert warm.event("session_start")["capsule_name"] == "left"
    session = served.await_held(served.caller(capsule="right").send())
    assert (project.sessions(), project.sandboxes_of(warm)) == ([session], [])
    assert "limit of sessions (1)" in note_of(served.caller(capsule="left").send())
    assert len(served.logged("warm sandbox ready")) == 1


def test_a_killed_servers_warm_folder_is_swept_and_failing_starts_are_spaced_out(project, server):
    project.use_engine("bubblewrap")
    project.scripted([bash("true"), "done"])
    killed = server("--warm", 1)
    left = await_warm(killed, 1)
    killed.process.kill()
    eventually(lambda: killed.process.poll() and not project.sandboxes_of(left))

    project.scripted(sandbox={"mounts": [{"source": "absent", "target": "/data"}]})
    served = server("--warm", 1)
    assert not left.folder.exists()
    eventually(lambda: len([line for line in served.logged() if "code" in line]) >= 3)
    moments = [datetime.fromisoformat(line["time"]).timestamp() for line in served.logged() if "code" in line]
    first, second, *_ = (later - earlier for earlier, later in pairwise(moments))
    assert (first >= 0.49, second >= 0.99) == (True, True)
    assert project.sessions() == []


def test_the_wait_for_a_first_task_does_not_age_a_session(tmp_path):
    def recorded(made_days_ago, waited_days):
        made = int((time.time() - made_days_ago * 86400) * 1000)
        folder = tmp_path / f"ses_{made:012x}{'0' * 20}"
        folder.mkdir()
        start = {"event_type": "session_start", "capsule_name": "tester", "timestamp": made}
        task = {"event_type": "task_start", "timestamp": made + waited_days * 86_400_000}
        (folder / "trace.jsonl").write_text(f"{json.dumps(start)}\n{json.dumps(task)}\n")
        return folder

    old, waited = recorded(30, 10), recorded(29, 28)
    apply_retention(tmp_path / "own", "tester", TraceRetention.model_validate({"max_age": "14d"}), print)
    assert (old.exists(), waited.exists()) == (False, True)
