import hashlib
import json
import os
import pty
import re
import signal
import socket
import subprocess

import httpx
import pytest

from tests.support.project import bash, eventually
from tests.support.servers import free_port


def call(name, **arguments):
    return {"name": name, "input": arguments}


def blob(session, sha):
    return (session.folder / "blobs" / sha).read_bytes()


def test_a_run_prints_three_lines_and_leaves_its_answer(project):
    project.scripted([bash("cat task.md MURMUR.md"), "pong"])
    project.write("task.md", "Say pong.\n")
    done = project.mur("run", "--task", "task.md")
    (session,) = project.sessions()
    assert (done.returncode, done.stderr) == (0, "")
    assert re.fullmatch(rf"murmur: url localhost:\d+\nsession: {session.id}\nstatus:  ok\n", done.stdout)
    assert session.folder.parent == project.folder / "workdir"
    assert session.result == "pong"
    assert session.stdouts[0].startswith("Say pong.\n# tester 1.0.0\n\n## Tools\n\n- bash")


def test_verbose_and_json_print_their_own_lines(project):
    project.scripted()
    verbose = project.mur("run", "-v", "--input", "Go.").stdout.splitlines()
    printed = json.loads(project.mur("run", "--json", "--task", "Go.").stdout)
    first, second = project.sessions()
    assert verbose[2:] == [
        f"workdir: {first.folder}",
        "manifest: tester v1.0.0",
        "driver: murmur-driver-script (scripted)",
        "status:  ok",
    ]
    assert list(printed) == ["url", "pid", "session_id", "name", "version", "workdir"]
    assert [printed[name] for name in list(printed)[2:]] == [second.id, "tester", "1.0.0", str(second.folder)]


def test_the_trace_is_a_tree_of_events_whose_totals_add_up(project):
    project.scripted([bash("echo one > f", "cat f; exit 3"), "done"], inference={"system_prompt": " Be brief.\n"})
    session = project.run()
    events = session.events()
    kinds = {event["event_id"]: event["event_type"] for event in events}
    assert [(event["event_type"], kinds.get(event["parent_id"])) for event in events] == [
        ("session_start", None),
        ("task_start", "session_start"),
        ("inference", "task_start"),
        *[("tool_call", "inference"), ("shell", "inference")] * 2,
        ("inference", "task_start"),
        ("task_end", "task_start"),
        ("session_end", "session_start"),
    ]
    for event in events:
        assert list(event)[:5] == ["event_type", "event_id", "parent_id", "session_id", "timestamp"]
        assert re.fullmatch(r"evt_[0-9a-f]{12}7[0-9a-f]{3}[89ab][0-9a-f]{15}", event["event_id"])
    assert b'"event_type":"shell"' in (session.folder / "trace.jsonl").read_bytes()
    start = {
        "capabilities": ["shell"],
        "tools_declared": ["bash"],
        "system_prompt_source": "manifest",
        "system_prompt_sha256": hashlib.sha256(b"Be brief.").hexdigest(),
        "format_version": 1,
        "network_allow": [],
    }
    assert events[0].items() >= start.items()
    turns = session.events("inference")
    assert [(turn["turn"], turn["decision"], turn["tool_name"]) for turn in turns] == [
        (0, "tool_call", "bash"),
        (1, "end_turn", None),
    ]
    assert "input_tokens_actual" not in turns[0]
    assert [event["status"] for event in session.events("tool_call")] == ["ok", "ok"]
    assert session.outputs[1] == "$ cat f; exit 3\nExit code: 3\nStdout:\none\n\nStderr:\n"
    totals = {
        "turns": 2,
        "tool_calls": 2,
        "shell_calls": 2,
        "input_tokens": sum(turn["input_tokens"] for turn in turns),
    }
    assert events[-2].items() >= totals.items()
    assert {name: events[-1][f"total_{name}"] for name in totals} == totals


def test_each_body_is_stored_under_its_hash_and_hashes_repeat_between_runs(project):
    first, second = project.commands("echo é"), project.run()
    last = first.events("inference")[-1]
    named = {sha for turn in first.events("inference") for sha in (turn["response_sha"], *turn["message_shas"])}
    named.add(first.event("task_start")["text_sha"])
    assert named | {last["system_sha"], last["tools_sha"]} == set(os.listdir(first.folder / "blobs"))
    for path in (first.folder / "blobs").iterdir():
        assert hashlib.sha256(path.read_bytes()).hexdigest() == path.name
    assert blob(first, last["message_shas"][0]) == b'{"content":[{"text":"Go.","type":"text"}],"role":"user"}'
    assert json.loads(blob(first, last["message_shas"][2])).keys() == {"content", "is_error", "role", "tool_call_id"}
    assert blob(first, last["response_sha"]) == b'{"content":[{"text":"done","type":"text"}],"stop_reason":"end_turn"}'
    hashes = ("system_sha", "tools_sha", "message_shas")
    assert [second.events("inference")[-1][name] for name in hashes] == [last[name] for name in hashes]


@pytest.mark.parametrize(("capture", "has_hashes"), [("meta", True), (None, True), ("none", False)])
def test_without_content_capture_no_body_is_kept(project, capture, has_hashes):
    session = project.commands("echo private", trace={"capture": capture})
    assert ("system_sha" in session.events("inference")[0]) == has_hashes
    assert "output" not in session.event("tool_call")
    assert os.listdir(session.folder / "blobs") == []


def test_a_tool_that_is_not_a_shell_takes_words_and_a_bad_call_is_explained(project):
    calls = [
        call("printf", command="'%s|' 'a b' $HOME ';' ls"),
        call("python3_11", command="python3.11 -c 'print(1)'"),
        call("absent", command=""),
        call("printf", command="'unclosed"),
        call("printf", text="x"),
        call("printf", command="x" * 200_000),
        call("bash", command="id"),
    ]
    project.scripted(
        [{"tool_calls": calls}, "done"], capabilities={"shell": {"allow": ["printf", "python3.11", "absent"]}}
    )
    session = project.run()
    assert session.stdouts[:2] == ["a b|$HOME|;|ls|", "1"]
    assert session.exit_codes == [0, 0, 127]
    assert session.events("shell")[0]["binary"] == "/usr/bin/printf"
    assert [event["status"] for event in session.events("tool_call")[3:]] == ["error"] * 4
    for output, why in zip(
        session.outputs[3:], ("quotation", '"command"', "128 KiB", "no tool named bash"), strict=True
    ):
        assert why in output


def test_the_turn_cap_ends_the_task_with_its_own_status(project):
    project.scripted([bash("true")] * 5, inference={"max_turns": 2})
    done = project.mur("run", "--task", "Go.")
    (session,) = project.sessions()
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "status:  max_turns_reached")
    assert session.event("session_end").items() >= {"exit_status": "max_turns_reached", "total_turns": 2}.items()
    assert session.result == "error: there was no answer within 2 turns"


@pytest.mark.parametrize(
    ("inference", "arguments", "ending", "source"),
    [
        ({}, [], "Version: 1.0.0", "none"),
        ({"system_prompt_file": "style/SKILL.md"}, [], "\n\n  From a file.\n", "manifest"),
        ({"system_prompt_artifact": "style"}, [], "\n\n  From a file.\n", "manifest"),
        ({"system_prompt": "Unused."}, ["--system-prompt", " Given. "], "1.0.0\n\nGiven.", "cli"),
    ],
)
def test_the_system_prompt_follows_the_capsules_preamble(project, inference, arguments, ending, source):
    project.write("style/SKILL.md", "  From a file.\n")
    artifacts = [{"name": "murmur-driver-script", "version": "1", "runtime": "driver"}]
    if "system_prompt_artifact" in inference:
        artifacts.append({"name": "style", "runtime": "skill", "source": "style"})
    project.scripted(inference=inference, artifacts=artifacts)
    session = project.run(*arguments)
    system = blob(session, session.event("inference")["system_sha"]).decode()
    assert system.startswith("[Capsule]\nName: tester\n")
    assert system.endswith(ending)
    assert session.event("session_start")["system_prompt_source"] == source


def test_with_no_flag_the_task_is_task_md_in_the_workdir_or_beside_the_manifest(project):
    project.scripted()
    project.write("task.md", "Beside.")
    project.write("work/task.md", "\ufeffIn the\r\nworkdir.".encode("utf-16-le"))
    assert [project.mur("run", *more).returncode for more in ([], ["--workdir", "work"])] == [0, 0]
    assert [(each.folder / "task.md").read_text() for each in project.sessions()] == ["Beside.", "In the\nworkdir."]


def test_with_no_task_a_capsule_waits_and_then_fails(project):
    project.scripted()
    done = project.mur("run", env={"MURMUR_A2A_TIMEOUT_SECS": "0.3"})
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "status:  failed")
    assert "waiting 0.3 s for a message" in done.stderr
    assert [event["event_type"] for event in project.sessions()[0].events()] == ["session_start", "session_end"]


def test_a_sleeping_capsule_serves_its_card_until_it_is_told_to_stop(project):
    port = free_port()
    project.scripted(network={"internal_port": port}, lifecycle={"task_acceptance": "queue"})
    process, session, address = project.start_session("--task", "Go.", "--lifecycle-after-task", "sleep")
    assert address == f"localhost:{port}"
    card = httpx.get(f"http://{address}/.well-known/agent-card.json", timeout=30).json()
    assert (card["name"], card["version"], card["url"].rstrip("/")) == ("tester", "1.0.0", f"http://{address}")
    assert card["capabilities"].items() >= {"tools": ["bash"], "shell": True, "network": False}.items()
    assert httpx.get(f"http://{address}/other").status_code == 404
    eventually(lambda: session.events("task_end"))
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 0
    assert session.event("session_end")["exit_status"] == "ok"


@pytest.mark.parametrize(
    ("manifest", "arguments", "error"),
    [
        ({}, ["--task", "taks.md"], "error[E-IO-001]: cannot read taks.md: not found"),
        ({}, ["--task", " "], "error[E-IO-003]: the task is empty"),
        ({}, ["--workdir", "absent"], "error[E-IO-001]: the workdir absent not found"),
        ({}, ["--manifest", "absent.yaml"], "error[E-IO-001]: cannot read absent.yaml"),
        ({"inference": None}, [], "error[E-RUN-004]"),
        ({"artifacts": None}, [], "error[E-RUN-006]"),
        ({"inference": {"system_prompt_file": "absent.md"}}, [], "error[E-RUN-009]"),
        ({"sandbox": {"mounts": [{"source": "absent", "target": "/data"}]}}, [], "error[E-IO-001]"),
        ({"sandbox": {"mounts": [{"source": "~", "target": "/data"}]}}, [], "error[E-CAP-002]"),
    ],
)
def test_a_launch_that_cannot_work_gives_one_error_and_no_session(project, manifest, arguments, error):
    project.scripted(**manifest)
    done = project.mur("run", "--task", "Go.", *arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith(error)
    assert [line.split()[0] for line in done.stderr.splitlines()[1:]] == ["hint:"]
    assert project.sessions() == []


def test_a_busy_port_is_one_clear_error(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        project.scripted(network={"internal_port": port})
        done = project.mur("run", "--task", "Go.")
    assert done.returncode == 1
    assert done.stderr.startswith(f"error[E-RUN-010]: port {port} is in use")


def test_a_terminal_sees_each_command_as_it_starts_and_no_escape_of_the_models(project):
    project.scripted([bash("until [ -e go ]; do sleep 0.05; done # \x1b[2J"), "The \x1b]0;title\x07answer."])
    terminal, inner = pty.openpty()
    process = project.start("run", "--task", "Go.", stderr=inner, env={"NO_COLOR": "1"})
    os.close(inner)
    shown = b""
    while b"bash: until" not in shown:
        shown += os.read(terminal, 4096)
    (project.sessions()[0].folder / "go").touch()
    while b"answer." not in shown:
        shown += os.read(terminal, 4096)
    assert len(process.stdout.read().splitlines()) == 3
    os.close(terminal)
    assert re.search(r"turn 0.*✓ exit 0.*turn 1.*The \\x1b\]0;title\\x07answer", shown.decode(), re.DOTALL)
    assert b"\x1b" not in shown


def test_a_reader_that_leaves_does_not_end_the_session(project):
    project.scripted([bash("true"), "done"])
    process = project.start("run", "--task", "Go.", stderr=subprocess.DEVNULL)
    process.stdout.close()
    assert process.wait(60) == 0
    assert project.sessions()[0].result == "done"
