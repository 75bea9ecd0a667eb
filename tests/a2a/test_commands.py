"""`mur run --detach`, `ps`, `send` and `stop`."""

import json
import signal

from tests.a2a.capsules import ASKS, HELD, SLEEPS, ask
from tests.support.project import eventually


def test_a_detached_capsule_is_listed_called_and_stopped(project):
    project.scripted(["pong \x1b[2J", ask("Which?"), "thanks", HELD], artifacts=ASKS, **SLEEPS)
    try:
        started = project.mur("run", "--detach", "--json")
        assert started.returncode == 0, started.stderr
        (session,), url = project.sessions(), json.loads(started.stdout)["url"]
        assert project.sandboxes_of(session)
        assert project.mur("ps", "--json").stdout == started.stdout
        assert project.mur("ps").stdout.splitlines()[1].split()[:3] == [session.id, "tester", url]

        assert project.mur("send", "tester", "-", input="Ping.").stdout == "pong \\x1b[2J\n"
        asked = project.mur("send", url, "Go.")
        assert (asked.returncode, asked.stdout) == (3, "Which?\n")
        assert project.mur("send", session.id[-6:], "Blue.").stdout == "thanks\n"
        late = project.mur("send", "tester", "Go.", "--timeout", "2")
        assert (late.returncode, "did not answer within 2 s" in late.stderr) == (1, True)
        assert eventually(lambda: session.events("task_end")[2:])[0]["exit_status"] == "canceled"

        assert project.mur("stop", "tester").stdout == f"stopped tester ({session.id})\n"
        assert not project.sandboxes_of(session)
        assert session.events("session_end")
        assert "the agent asks: Which?" in (session.folder / "logs/mur.log").read_text()
        assert project.mur("ps", "--json").stdout == ""
    finally:
        project.mur("stop", "--all")


def test_send_with_no_token_says_where_to_put_it(project, capsule):
    capsule(["done"], env={"MURMUR_A2A_TOKEN": "a-token-for-this-test"})
    refused = project.mur("send", "tester", "Go.")
    assert (refused.returncode, "takes it from MURMUR_A2A_TOKEN" in refused.stderr) == (1, True)


def test_interrupting_send_cancels_its_task(project, capsule):
    worker = capsule([HELD, "done"])
    sending = project.start("send", "tester", "Go.")
    worker.await_held()
    sending.send_signal(signal.SIGINT)
    assert sending.wait(30) == 128 + signal.SIGINT
    assert eventually(lambda: worker.session.events("task_end"))[0]["exit_status"] == "canceled"


def test_a_detached_launch_that_fails_says_why(project):
    project.scripted()
    done = project.mur("run", "--detach", "--workdir", "absent")
    assert (done.returncode, "the workdir absent not found" in done.stderr) == (1, True)


def test_a_name_must_match_one_capsule_and_a_killed_one_is_forgotten(project, capsule):
    killed, kept = capsule(), capsule()
    assert "matches 2 sessions" in project.mur("stop", "tester").stderr
    assert "no running capsule matches 'other'" in project.mur("send", "other", "Go.").stderr
    killed.process.kill()
    killed.process.wait()
    assert project.mur("stop", "tester").returncode == 0
    assert kept.process.wait(30) == 0
    assert list((project.home / ".murmur/running").iterdir()) == []
