"""`mur rig up`, the kinds of member, and how a rig ends."""

import fcntl
import json
import re
import shlex
import signal
import sys
from pathlib import Path

import httpx
import pytest

from tests.a2a.capsules import ASKS, SLEEPS, ask, delegate, message, request
from tests.rig.rigs import (
    PLAIN,
    arrows,
    assert_no_sandbox_is_left,
    case,
    graph,
    rig_test,
    scripted,
    sessions_of,
    write_rig,
)
from tests.support.project import Project, bash, eventually

AGENT = shlex.join([sys.executable, str(Path(__file__).with_name("agent.py"))])
# It listens, starts a child, and both ignore SIGTERM. The lock is free only when both have ended.
STUBBORN = """
import fcntl, os, signal, socket, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
lock = open("lock", "w")
fcntl.flock(lock, fcntl.LOCK_EX)
listening = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
os.fork()
open("started", "w")
time.sleep(120)
"""


def stubborn(project):
    return {"command": shlex.join([sys.executable, str(project.write("stubborn.py", STUBBORN))])}


def has_ended(project):
    with (project.folder / "lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def up(project):
    """The process, and what it printed until it was ready."""
    process, printed = project.start("rig", "up"), ""
    while "mur send" not in printed:
        printed += (line := process.stdout.readline())
        assert line, process.stderr.read()
    return process, printed


def test_a_rig_that_is_up_takes_tasks_and_each_token_opens_one_edge(project):
    members = {
        "lead": scripted(delegate("mine"), "done", calls=["mine"]),
        "mine": {"command": AGENT, "calls": "clock"},
        "clock": {"stub": ["noon", "one"]},
    }
    write_rig(project, members)
    process, printed = up(project)
    assert "command, unconfined -> clock" in printed
    addresses = dict(re.findall(r"^(\w+) +(localhost:\d+)", printed, re.MULTILINE))

    setting, _, *arguments = shlex.split(printed.splitlines()[-1])
    assert project.mur(*arguments, env=dict([setting.split("=")])).stdout == "done\n"
    assert sessions_of(project, "lead")[0].outputs == ["NOON"]

    def status(member, token):
        body, headers = request("message/send", message=message()), {"authorization": f"Bearer {token}"}
        return httpx.post(f"http://{addresses[member]}", json=body, headers=headers, trust_env=False).status_code

    edge = json.loads((project.folder / "peers.json").read_text())["clock"]["token"]
    assert {name: status(name, edge) for name in members} == {"lead": 401, "mine": 401, "clock": 200}
    assert "401" in project.mur("send", "lead", "With no token.").stderr

    process.send_signal(signal.SIGINT)
    _, progress = process.communicate(timeout=60)
    assert process.returncode == 0, progress
    for line in ("lead  | task from you", "mine  | task from lead", "clock | task from mine", "lead  | ✓ done"):
        assert line in progress
    assert_no_sandbox_is_left(project)


def test_a_command_is_checked_and_drawn_like_any_member(project):
    members = {"mine": {"command": AGENT, "calls": "worker"}, "worker": scripted("pong")}
    write_rig(project, members, case(answer="PONG", calls="mine -> worker", tasks={"mine": "completed"}))
    assert "runs on this machine, unconfined" in rig_test(project).stderr
    assert arrows(graph(project.folder)) == ["mine -> worker"]


@pytest.mark.parametrize("users_value", [None, "another"])
def test_a_command_gets_the_users_own_switch_for_pydantic_plugins(project, users_value):
    write_rig(
        project,
        {"mine": {"command": f"env > variables; {AGENT}", "calls": "worker"}, "worker": scripted("pong")},
        case(),
    )
    project.env |= {"PYDANTIC_DISABLE_PLUGINS": users_value} if users_value else {}
    rig_test(project)
    found = re.findall(".*PYDANTIC_DISABLE.*", (project.folder / "variables").read_text())
    assert found == ([f"PYDANTIC_DISABLE_PLUGINS={users_value}"] if users_value else [])


def test_a_url_member_gets_its_token_and_its_question_is_passed_on(project):
    remote = Project(project.folder.with_name("remote"), project.home)
    remote.scripted([ask("Which?"), "thanks"], artifacts=ASKS, **SLEEPS)
    try:
        _, session, address = remote.start_session(env={"MURMUR_A2A_TOKEN": "the-remote-token"})
        members = {
            "lead": scripted(delegate("far"), delegate("far", text="Blue."), "done", calls=["far"]),
            "far": {"url": address, "token": "${FAR_TOKEN}"},
        }
        write_rig(project, members, case("real", tasks={"far": "completed"}), case("dead", given={"far": "dead"}))
        assert "members.far.token: the variable FAR_TOKEN is not set" in rig_test(project, status=1).stdout
        rig_test(project, "-k", "dead")

        project.write(".env", "FAR_TOKEN=the-remote-token")
        rig_test(project, "-k", "real")
        assert [told.splitlines()[0] for told in sessions_of(project, "lead")[-1].outputs] == [
            "far asks: Which?",
            "thanks",
        ]
        assert session.outputs == ["Blue."]
    finally:
        remote.close()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_rig_that_is_interrupted_mid_case_leaves_no_sandbox_or_process(project, number):
    members = {
        "lead": scripted(delegate("worker"), "done", calls=["worker"]),
        "worker": scripted(bash("touch busy; sleep 100"), "done"),
        "mine": stubborn(project),
    }
    write_rig(project, members, case())
    process = project.start("rig", "test")
    eventually(lambda: list(project.folder.glob("workdir/*/busy")), 90)
    assert not has_ended(project)
    assert all(project.sandboxes_of(sessions_of(project, name)[0]) for name in ("lead", "worker"))

    process.send_signal(number)
    _, errors = process.communicate(timeout=60)

    if number == signal.SIGKILL:
        eventually(lambda: not any(map(project.sandboxes_of, project.sessions())))
    else:
        assert (process.returncode, "Traceback" in errors) == (128 + number, False), errors
        assert all(session.events("session_end") for session in project.sessions())
    assert_no_sandbox_is_left(project)
    eventually(lambda: has_ended(project))


def test_a_rig_that_is_interrupted_as_it_starts_leaves_no_sandbox(project):
    write_rig(project, {f"member-{index}": scripted("done") for index in range(5)})
    process = project.start("rig", "up")
    eventually(lambda: len(project.sessions()) > 1, 90)
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate(timeout=60)
    assert errors == ""
    assert_no_sandbox_is_left(project)


@pytest.mark.parametrize("command", ["up", "test"])
def test_a_member_that_fails_to_start_takes_the_others_down(project, command):
    waits = "until [ -e started ]; do sleep 0.05; done; echo no luck; exit 3"
    write_rig(project, {"lead": scripted("done"), "mine": stubborn(project), "bad": {"command": waits}}, case())
    done = project.mur("rig", command)
    said = done.stdout + done.stderr
    assert done.returncode == 1
    assert re.search("bad did not start: .* exited with 3", said)
    assert Path(re.search("its output is in (.*)", said)[1]).read_text() == "no luck\n"
    assert_no_sandbox_is_left(project)
    eventually(lambda: has_ended(project))


def test_a_capsule_that_fails_to_start_takes_the_others_down(project):
    write_rig(project, {"lead": scripted("done"), "worker": scripted("done"), "keyless": "plain.yaml"})
    done = project.mur("rig", "up")
    assert done.returncode == 1
    assert re.search("keyless did not start: .* NEVER_SET is not set", done.stderr)
    assert len(project.sessions()) == 2
    assert_no_sandbox_is_left(project)


def test_a_sandbox_that_fails_to_start_takes_down_those_that_are_starting(project):
    project.use_engine("docker")
    project.write("bad.yaml", PLAIN | {"sandbox": {"runtime": "absent"}})
    members = {f"member-{index}": scripted("done") for index in range(5)}
    write_rig(project, members | {"bad": scripted("done", manifest="bad.yaml")}, case())
    assert "bad did not start" in rig_test(project, status=1).stdout
    assert_no_sandbox_is_left(project)


def test_stopping_one_capsule_ends_the_rig(project):
    write_rig(project, {"lead": scripted("done"), "worker": scripted("done")})
    process, _ = up(project)
    assert project.mur("stop", "worker").returncode == 0
    assert process.wait(60) == 0
    assert_no_sandbox_is_left(project)


def test_an_interrupted_python_test_leaves_no_sandbox_or_process(project):
    write_rig(project, {"lead": scripted(bash("touch busy; sleep 100"), "done"), "mine": stubborn(project)}, case())
    project.launcher = [sys.executable, "-c"]
    process = project.start("import murmur; murmur.Rig().test('it works')")
    eventually(lambda: list(project.folder.glob("workdir/*/busy")), 90)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")
    assert sessions_of(project, "lead")[0].event("task_end")["exit_status"] == "canceled"
    assert_no_sandbox_is_left(project)
    eventually(lambda: has_ended(project))
