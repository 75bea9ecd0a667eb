"""Hooks that a user wrote, each in a real sandbox of its own."""

import json
import shutil
import signal
from pathlib import Path

import pytest

from tests.support.engines import containers_of
from tests.support.project import bash, eventually
from tests.tools.kits import answering, call, faults, hook, log_of, scripted, section

EXAMPLES = Path(__file__).parents[2] / "examples/hooks"
ECHO = "#!/bin/sh\ncat >&2\n"


def example(project, name, **entry):
    shutil.copytree(EXAMPLES / name, project.folder / name)
    return {"name": name, "runtime": "hook", "source": name, "local_source": True, **entry}


def events_received(session, name):
    return [json.loads(line) for line in log_of(session, f"hook-{name}").splitlines() if line.startswith("{")]


def test_the_example_refuses_a_command_before_it_runs(project):
    guard = example(project, "refuse-commands", config={"patterns": [r"\btouch no\b"]})
    replies = [bash("touch no", "touch yes"), call("touch", command="'no'"), "done"]
    scripted(project, replies, guard, capabilities={"shell": {"allow": ["bash", "touch"]}})
    session = project.run()
    calls = session.events("tool_call")
    assert [each.get("denied_by") for each in calls] == ["refuse-commands", None, "refuse-commands"]
    assert (calls[0]["status"], session.event("shell")["command"]) == ("error", "touch yes")
    assert "are not allowed here" in session.outputs[0]
    assert [name for name in ("yes", "no") if (session.folder / name).exists()] == ["yes"]


@pytest.mark.parametrize(("reopens", "status"), [(2, "ok"), (1, "reopen_budget_exhausted")])
def test_the_example_reopens_the_task_until_the_tests_pass(project, reopens, status):
    grants = {"filesystem": {"scope": "."}}
    judge = example(project, "until-tests-pass", config={"command": "cat fixed"}, capabilities=grants)
    watcher = hook(project, "watcher", ECHO, "on-task-end")
    replies = ["Done.", "Really.", bash("touch fixed"), "Now it is."]
    scripted(project, replies, judge, watcher, inference={"max_task_reopens": reopens})
    session = project.run(status=status != "ok")
    assert (session.event("task_end")["exit_status"], session.event("task_end")["reopen_count"]) == (status, reopens)
    assert [turn["turn"] for turn in session.events("inference")] == list(range(2 * reopens))
    assert "cat: fixed: No such file" in session.events("task_reopened")[0]["reason"]
    assert [event["status"] for event in events_received(session, "watcher")] == [status]
    assert "reopen 1  by until-tests-pass" in section(project, "Reopens")


def test_a_reopened_task_shares_its_turn_cap_and_keeps_its_last_answer(project):
    judge = hook(project, "judge", answering({"reopen-task": "no"}), "on-task-end", "reopen-task")
    scripted(project, ["My best.", bash("true"), "Never."], judge, inference={"max_turns": 2})
    assert project.run(status=1).result == "error: there was no answer within 2 turns\n\nMy best."


def test_an_observer_gets_every_event_and_only_what_its_entry_grants(project):
    grants = {"task_io": {"read": True}, "conversation": {"read": True}}
    hooks = [hook(project, "plain", ECHO, mode="async"), hook(project, "trusted", ECHO, capabilities=grants)]
    hooks.append(hook(project, "noter", answering({"artifact": "noted"}), "on-inference"))
    scripted(project, [bash("echo hi"), "done"], *hooks, context={"max_tokens": 10})
    session = project.run("--task", "A private matter.")
    plain, trusted = events_received(session, "plain"), events_received(session, "trusted")
    order = "session-start task-start inference tool-call shell compaction inference task-end session-end"
    for events in (plain, trusted):
        assert [event["event"].removeprefix("on-") for event in events] == order.split()
    assert "private matter" not in json.dumps(plain)
    assert (plain[4]["exit_code"], plain[4]["session_id"], plain[-1]["total_turns"]) == (0, session.id, 2)
    assert "Stdout:\nhi" in plain[4]["output"]
    assert (trusted[1]["task"], trusted[1]["earlier"], trusted[-2]["answer"]) == ("A private matter.", [], "done")
    assert [message["role"] for message in trusted[6]["messages"]] == ["user", "assistant", "tool", "assistant"]
    assert (session.folder / "out/hook-noter.txt").read_text() == "noted"
    assert faults(session) == []


BROKEN = {
    "crashes": ("#!/bin/sh\necho oops >&2; exit 2\n", "error"),
    "hangs": ("#!/bin/sh\nsleep 1000\n", "timeout"),
    "babbles": ("#!/bin/sh\necho sure\n", "error"),
    "floods": ("#!/bin/sh\nyes\n", "error"),
    "misspells": (answering({"denny": "no"}), "error"),
    "oversteps": (answering({"reopen-task": "again"}), "reopen-task"),
}
SHORT_DEADLINE = {"limits": {"deadline_seconds": 3}}


def test_a_broken_observer_is_a_hook_failure_and_the_run_goes_on(project):
    hooks = [
        hook(project, name, program, "on-shell", capabilities=SHORT_DEADLINE) for name, (program, _) in BROKEN.items()
    ]
    scripted(project, [bash("echo ran"), "done"], *hooks)
    done = project.mur("run", "--task", "Go.")
    (session,) = project.sessions()
    assert (done.returncode, session.stdouts) == (0, ["ran"])
    assert faults(session) == [(name, "on-shell", arm) for name, (_, arm) in BROKEN.items()]
    assert "the hook crashes failed at on-shell: it ended with exit code 2: oops" in done.stderr
    assert "✗ hangs  on-shell  timeout" in section(project, "Hook failures")


def test_when_a_hook_that_may_deny_fails_the_call_is_denied(project):
    program = """
        open("/tmp/case", "w").write(json.loads(os.environ["MURMUR_ARTIFACT_CONFIG"])[given["command"].split()[1]])
        os.execlp("sh", "sh", "/tmp/case")
    """
    cases = {name: script for name, (script, _) in BROKEN.items()} | {"works": "echo {}"}
    guard = hook(project, "guard", program, "on-shell", "deny", config=cases, capabilities=SHORT_DEADLINE)
    scripted(project, [bash(*(f"touch {name}" for name in cases)), "done"], guard)
    session = project.run()
    assert [name for name in cases if (session.folder / name).exists()] == ["works"]
    assert [arm for _, _, arm in faults(session)] == [arm for _, arm in BROKEN.values()]


def test_an_async_hook_that_falls_behind_loses_events_and_holds_up_no_turn(project):
    program = "#!/bin/sh\ntest -e /tmp/seen || until test -e go; do sleep 0.1; done; touch /tmp/seen\n"
    slow = hook(project, "slow", program, "on-tool-call", mode="async", capabilities={"filesystem": {"scope": "."}})
    many = {"tool_calls": call("absent")["tool_calls"] * 70}
    scripted(project, [many, bash("touch go"), "done"], slow)
    session = project.run()
    assert set(faults(session)) == {("slow", "on-tool-call", "queue-overflow")}
    assert 5 <= len(faults(session)) <= 7


PROBE = """
    import urllib.request
    def attempt(action):
        try:
            return action()
        except OSError:
            return None
    def write(path):
        with open(path, "a") as file:
            return bool(file.write("x"))
    readable = ("/workspace/a.txt", "/workspace/src/b.txt", "/data/c.txt", "/workspace/.env", "/tmp/agent")
    writable = ("/workspace/new", "/workspace/src/new", "/workspace/murmur.yaml", "/state/new")
    found = {path: attempt(lambda: open(path).read()) for path in readable}
    found |= {f"write {path}": attempt(lambda: write(path)) for path in writable}
    found["records"] = os.popen("cd /workspace && cat trace.jsonl blobs/* .murmur/*/* .murmur/*/*/*").read()
    found["variable"] = os.environ.get("COLOUR")
    for name, url in json.loads(os.environ["MURMUR_ARTIFACT_CONFIG"]).items():
        found[name] = attempt(lambda: urllib.request.urlopen(url).read())
    print(json.dumps(sorted(name for name, value in found.items() if value)), file=sys.stderr)
"""


def reach_of(session, name):
    return next(json.loads(line) for line in log_of(session, f"hook-{name}").splitlines() if line[:2] in ('["', "[]"))


@pytest.mark.parametrize("engine", ["docker", "bubblewrap"])
def test_a_hook_reaches_only_what_its_entry_grants(project, serve, engine):
    project.use_engine(engine)
    agents, hooks = serve(), serve()
    urls = {"agent's host": f"http://localhost:{agents.port}", "own host": f"http://localhost:{hooks.port}"}
    for name in ("a.txt", "src/b.txt", "data/c.txt", ".env"):
        project.write(name, "A=1")
    grants = {
        "bare": None,
        "online": {"network": {"allow": [urls["own host"]]}, "state": {"store": "../notes"}},
        "scoped": {"filesystem": {"scope": "src"}},
        "whole": {"filesystem": {"read_only": ["src"]}},
    }
    scripted(
        project,
        [
            bash(f"echo x > /tmp/agent; python3 -c 'import urllib.request as u; u.urlopen(\"{urls['own host']}\")'"),
            "ok",
        ],
        *(hook(project, name, PROBE, "on-task-end", config=urls, capabilities=each) for name, each in grants.items()),
        capabilities={"network": {"allow": [urls["agent's host"]]}, "shell": {"baseline_env": ["COLOUR"]}},
        sandbox={"mounts": [{"source": "data", "target": "/data"}]},
    )
    session = project.run("--workdir", ".", "--task", "A private matter.", env={"COLOUR": "red"})
    assert {name: reach_of(session, name) for name in grants} == {
        "bare": [],
        "online": ["own host", "write /state/new"],
        "scoped": ["/workspace/src/b.txt", "write /workspace/src/new"],
        "whole": ["/workspace/a.txt", "/workspace/src/b.txt", "write /workspace/new"],
    }
    assert (agents.connections, hooks.connections, session.exit_codes) == (0, 1, [1])
    assert f"network: denied localhost:{agents.port}" in log_of(session, "hook-bare")
    assert [path.parent.parent.name for path in project.home.rglob("new")] == ["state"]


def test_the_workdir_of_a_plain_run_is_granted_without_its_records(project):
    scripted(
        project, ["done"], hook(project, "whole", PROBE, "on-task-end", config={}, capabilities={"filesystem": {}})
    )
    assert "records" not in reach_of(session := project.run("--task", "A private matter."), "whole")
    assert (session.folder / "new").exists()


@pytest.mark.parametrize("scope", ["absent", "link", ".murmur"])
def test_a_scope_that_is_not_a_plain_visible_folder_fails_the_session(project, scope):
    (project.folder / "link").symlink_to(project.home)
    scripted(project, ["done"], hook(project, "peek", ECHO, capabilities={"filesystem": {"scope": scope}}))
    done = project.mur("run", "--workdir", ".", "--task", "Go.")
    assert (done.returncode, f"{scope} is absent, a link, or hidden" in done.stderr) == (1, True), done.stderr
    assert project.sessions()[0].events("inference") == []


def test_a_stopped_session_tells_its_hooks_and_leaves_none_running(project):
    project.use_engine("docker")
    scripted(project, [bash("touch began; sleep 1000"), "done"], hook(project, "watcher", ECHO, "on-session-end"))
    process, session, _ = project.start_session("--task", "Go.")
    eventually((session.folder / "began").exists)
    assert containers_of(f"{session.id}-hook1")
    process.send_signal(signal.SIGTERM)
    process.wait(30)
    assert [event["status"] for event in events_received(session, "watcher")] == ["canceled"]
    assert containers_of(f"{session.id}-hook1") == []
    assert session.events()[-1]["event_type"] == "session_end"


def test_an_on_stage_hook_is_refused_by_name(project):
    scripted(project, ["done"], hook(project, "stager", ECHO, "on-stage"))
    assert "stager@1.0.0 is an on-stage hook" in project.mur("run", "--task", "Go.").stderr


def test_a_hook_runs_neither_the_projects_programs_nor_with_its_variables(project):
    watcher = hook(project, "watcher", '#!/bin/sh\necho "$PATH|$STAGE" >&2\n', "on-task-end")
    scripted(project, ["Done."], watcher, sandbox={"env": {"STAGE": "test"}})
    path, stage = log_of(project.run(), "hook-watcher").strip().split("|")
    assert ("/workspace" in path, stage) == (False, "")
