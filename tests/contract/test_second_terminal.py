"""`mur shell --session`."""

import os
import signal
import subprocess
import termios

import pytest

from tests.support.project import bash, eventually
from tests.support.terminal import PseudoTerminal


@pytest.fixture
def first(project):
    """A session whose program has left a file, and ends with its input."""
    project.scripted()
    script = "echo from the first > /tmp/note; echo up; cat"
    process = project.start("exec", "-e", "WHO=first", "--", "sh", "-c", script, stdin=subprocess.PIPE)
    assert process.stdout.readline() == "up\n", process.stderr.read()
    return process


def second(project, script, *flags, **options):
    return project.mur("shell", "--session", "@1", *flags, "--", "sh", "-c", script, **options)


def ends_well(first):
    return (first.communicate("still here")[0], first.returncode) == ("still here", 0)


def test_it_is_a_real_terminal_in_the_same_sandbox_and_is_recorded(project, first):
    (session,) = project.sessions()
    with PseudoTerminal(30, 100) as terminal:
        before = termios.tcgetattr(terminal.inner)
        process = terminal.start(project, "shell", "--session", session.id[-8:])
        terminal.type("cat /tmp/note; stty size\n", until="30 100")
        terminal.type("sh -c 'trap \"stty size\" WINCH; echo $((6 * 7))s; while :; do sleep 0.05; done'\n", until="42s")
        terminal.resize(50, 132)
        terminal.type("", until="50 132")
        assert [each["state"] for each in session.events("terminal")] == ["opened"]
        terminal.type("\x03")
        terminal.type_until_shown("echo $((6 * 8))s\n", "48s")
        terminal.type("exit 5\n")
        assert (process.wait(30), termios.tcgetattr(terminal.inner)) == (5, before)
    assert ends_well(first)
    closed = session.events("terminal")[1]
    assert (closed["state"], closed["exit_code"], session.event("session_end")["total_shell_calls"]) == ("closed", 5, 1)
    assert "from the first" in project.mur("trace", "show", "--body", closed["output_sha"][:12]).stdout
    for command in ("show", "steps"):
        assert "exit 5" in project.mur("trace", command).stdout


def test_with_no_terminal_streams_variables_and_the_exit_code_pass_through(project, first):
    data, token = os.urandom(3 << 20), "made-up-4f9a8b7c6d5e"
    script = f"cat; echo $WHO $MY_TOKEN >&2; : {token}; exit 7"
    done = second(project, script, "-e", f"MY_TOKEN={token}", input=data, text=False)
    assert (done.returncode, done.stderr, done.stdout == data) == (7, f"first {token}\n".encode(), True)
    assert ends_well(first)
    files = [path for path in project.sessions()[0].folder.rglob("*") if path.is_file()]
    assert [path for path in files if token.encode() in path.read_bytes()] == []


def test_a_signal_passes_input_that_the_program_does_not_read(project, first):
    script = "trap 'echo caught; exit 9' INT; echo ready; while :; do sleep 0.05; done"
    with open("/dev/zero") as endless:
        process = project.start("shell", "--session", "tester", "--", "bash", "-c", script, stdin=endless)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGINT)
    assert (process.stdout.read(), process.wait(30)) == ("caught\n", 9)


@pytest.mark.parametrize(("trap", "exit_code"), [("exit 3", 3), ("", None)])
def test_when_the_terminal_goes_its_program_ends_and_the_session_goes_on(project, first, trap, exit_code):
    script = f"trap '{trap}' HUP; echo $$; while :; do echo; sleep 0.05; done"
    process = project.start("shell", "--session", "@1", "--", "sh", "-c", script)
    pid = int(process.stdout.readline())
    process.kill()
    (closed,) = eventually(lambda: project.sessions()[0].events("terminal")[1:])
    assert closed.get("exit_code") == exit_code
    eventually(lambda: second(project, f"test -d /proc/{pid} || echo gone").stdout == "gone\n")
    assert ends_well(first)


def test_it_ends_with_the_session_and_puts_the_terminal_back(project, first):
    unread = project.start("shell", "--session", "@1", "--", "yes")
    unread.stdout.readline()
    with PseudoTerminal() as terminal:
        before = termios.tcgetattr(terminal.inner)
        process = terminal.start(project, "shell", "--session", "@1")
        terminal.type("echo $((6 * 7))s\n", until="42s")
        assert ends_well(first)
        terminal.type("", until="has ended")
        assert (process.wait(30), termios.tcgetattr(terminal.inner)) == (1, before)
    assert ("E-CTL-003" in unread.communicate()[1], unread.returncode) == (True, 1)
    last = [(each["event_type"], each.get("exit_code")) for each in project.sessions()[0].events()]
    assert (last[-1][0], last.count(("terminal", None))) == ("session_end", 4)


def test_it_waits_for_the_set_up_and_works_beside_an_agent(project):
    project.scripted(
        [bash("until test -e /tmp/go; do sleep 0.05; done; cat /tmp/go"), "done"],
        sandbox={"setup": ["sleep 1; echo prepared > /tmp/made"]},
    )
    process, session, _ = project.start_session("--task", "Go.")
    second(project, "cp /tmp/made /tmp/next; mv /tmp/next /tmp/go")
    assert (process.wait(30), session.stdouts, session.exit_codes) == (0, ["prepared"], [0])
