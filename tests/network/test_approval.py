"""`--ask`, and `mur policy allow` and `revoke`."""

import asyncio
import subprocess
import time

import pytest

from murmur.network import approval
from murmur.network.entries import Destination
from murmur.network.policy import Policy
from murmur.network.steps import GateSteps
from tests.network.opened import Witness, capsule, lines
from tests.support.project import bash, eventually
from tests.support.terminal import PseudoTerminal

STATUS = "curl -s -o /dev/null -w '<%{http_code}>'"


def decisions(project):
    return [(each["decision"], each["entry"]) for each in project.sessions()[-1].events("approval")]


def running(project, *flags):
    """Starts a shell in a sandbox. Returns a function that gives it a line, and one that reads a line."""
    process = project.start("exec", *flags, "--", "bash", stdin=subprocess.PIPE, start_new_session=True)

    def send(line):
        process.stdin.write(f"{line}; echo\n")
        process.stdin.flush()

    send("true")
    process.stdout.readline()
    return process, send, lambda: process.stdout.readline().strip()


def test_each_answer_at_the_terminal(project, serve):
    servers = once, session, always, no = [serve(Witness) for _ in range(4)]
    entries = [f"http://listed.test:{each.port}" for each in servers]
    project.scripted([*(bash(f"{STATUS} {entry}; {STATUS} {entry}") for entry in entries), "done"], **capsule())
    with PseudoTerminal() as terminal:
        process = terminal.start(project, "run", "--ask", "--task", "Go.")
        terminal.type("", until=f"asks for {entries[0]}")
        assert once.connections == 0
        terminal.type("o\n", until="→ listed.test")
        for number, (keys, then) in enumerate([("\n", 1), ("what\ns\n", 2), ("always\n", 3)], 2):
            eventually(lambda number=number: terminal.shown.count("asks for") == number)
            terminal.type(keys, until=f"asks for {entries[then]}")
        terminal.type("n\n", until="status:  ok")
        assert process.wait() == 0
        assert terminal.shown.count(f'- "{entries[2]}"') == 2  # at once, and again at the end
    assert project.sessions()[0].stdouts == ["<200><403>", "<200><200>", "<200><200>", "<403><403>"]
    answers = ["once", "no", "session", "always", "no"]
    assert decisions(project) == list(zip(answers, [entries[0], *entries], strict=True))
    assert [len(lines(each)) for each in (once, session, always, no)] == [1, 2, 2, 0]
    assert f'- "{entries[2]}"  # you allowed it always' in project.mur("policy", "suggest").stdout
    assert f"allowed once  {entries[0]}" in project.mur("trace", "steps").stdout


@pytest.mark.parametrize("command", [["shell"], ["exec"]])
def test_the_program_neither_gives_nor_gets_the_answer_and_cannot_write_over_the_question(project, serve, command):
    url = f"http://listed.test:{serve(Witness).port}"
    project.scripted(**capsule())
    script = f"(sleep 1; echo s; echo s >/dev/tty; echo LATE) 2>&- & {STATUS} {url}; wait; read line; echo got $line"
    with PseudoTerminal() as terminal:
        process = terminal.start(project, *command, "--ask", "--", "sh", "-c", script)
        terminal.type("", until="asks for")
        assert project.mur("shell", "--session", "@1", "--", "sleep", "1.5").returncode == 0
        assert ("LATE" in terminal.shown, decisions(project)) == (False, [])
        terminal.type("n\n", until="LATE")
        terminal.type("typed\n", until="got typed")
        assert (process.wait(), "<403>" in terminal.shown) == (0, True)


def test_with_no_terminal_a_destination_waits_for_the_command(project, serve, tls):
    port = serve(Witness, tls).port
    project.scripted(**capsule(f"GET https://listed.test:{port}/a"))
    process, send, read = running(project, "--ask")
    send(f"{STATUS} -X PUT https://listed.test:{port}/b")
    assert f"run: mur policy allow 'PUT https://listed.test:{port}/b'" in process.stderr.readline()
    assert f"waiting  PUT https://listed.test:{port}/b" in project.mur("policy", "show").stdout
    assert project.mur("policy", "allow", f"https://listed.test:{port}/*").returncode == 0
    assert read() == "<200>"
    send(f"{STATUS} https://unlisted.test:{port}")
    process.stderr.readline()
    assert project.mur("policy", "revoke", f"https://unlisted.test:{port}".removeprefix("https://")).returncode == 0
    assert read() == "<000>"
    send(f"{STATUS} localhost:1")  # a closed port of its own is no question
    assert read() == "<000>"
    assert [decision for decision, _ in decisions(project)] == ["session", "revoked"]


def test_allow_and_revoke_change_a_running_session_also_for_programs_that_ignore_the_proxy(project, serve):
    port = serve(Witness).port
    project.scripted(**capsule("unlisted.test"))
    _, send, read = running(project)

    def statuses():
        send(f"{STATUS} listed.test:{port}; env -i {STATUS} listed.test:{port}; env -i {STATUS} localhost:{port}")
        return read()

    assert statuses() == "<403><000><000>"
    for entry in (f"listed.test:{port}", f"localhost:{port}"):
        assert project.mur("policy", "allow", entry).stdout.startswith(f"allowed  {entry}  in ses_")
    assert statuses() == "<200><200><200>"

    send(f"exec 3<>/dev/tcp/listed.test/{port}; printf 'GET / HTTP/1.0\\r\\n' >&3; echo open; cat <&3 2>&-; printf cut")
    assert read() == "open"
    assert project.mur("policy", "revoke", f"LISTED.test.:{port}").returncode == 0
    assert (read(), statuses()) == ("cut", "<403><000><200>")
    assert project.mur("policy", "revoke", "unlisted.test").returncode == 0
    assert project.mur("policy", "show").stdout == f"allowed  localhost:{port}\n"

    for arguments, words in (
        (["revoke", "listed.test"], "is not an entry of the session's policy"),
        (["allow", "localhost"], "needs a port"),
        (["allow", "GET https://listed.test/a"], "this session began with none"),
    ):
        done = project.mur("policy", *arguments)
        assert (done.returncode, words in done.stderr) == (1, True)


def test_no_answer_is_a_denial_and_those_who_wait_share_one_question(monkeypatch):
    monkeypatch.setattr(approval, "ANSWER_SECONDS", 0.05)
    asked, events = [], []

    async def silent(entry):
        asked.append(entry)
        await asyncio.Future()

    async def run():
        live = approval.LivePolicy(Policy(), GateSteps(silent, record_approval=events.append))
        denials = [live.current.check(Destination(host, 443)) for host in ("a.test", "a.test", "169.254.169.254")]
        return await asyncio.gather(*map(live.seek, denials)), live.current.entries

    assert asyncio.run(run()) == ([None, None, None], ())
    assert (asked, [each.decision for each in events]) == (["https://a.test"], ["unanswered"])


def test_a_request_that_waited_goes_through_though_the_server_left_meanwhile(project, serve, tls):
    class Impatient(Witness):
        timeout = 0.3

    port = serve(Impatient, tls).port
    project.scripted(**capsule(f"GET https://listed.test:{port}/a"))
    process, send, read = running(project, "--ask")
    send(f"{STATUS} -X PUT https://listed.test:{port}/b")
    process.stderr.readline()
    time.sleep(1)
    assert project.mur("policy", "allow", f"https://listed.test:{port}/*").returncode == 0
    assert read() == "<200>"


def test_ssh_to_a_host_that_is_listed_for_https_is_a_question(project):
    project.scripted(**capsule("https://listed.test"))
    process, send, _ = running(project, "--ask")
    send("ssh -o BatchMode=yes git@listed.test 2>/dev/null")
    assert "run: mur policy allow listed.test:22" in process.stderr.readline()


def test_ctrl_c_at_a_question_in_a_shell_is_a_no_and_the_shell_goes_on(project, serve):
    url = f"http://listed.test:{serve(Witness).port}"
    project.scripted(**capsule())
    with PseudoTerminal() as terminal:
        process = terminal.start(project, "shell", "--ask", "--", "sh", "-c", f"{STATUS} {url}")
        terminal.type("", until="is no. ")
        terminal.type("\x03", until="<403>")
        assert (process.wait(), decisions(project)) == (0, [("no", url)])


def test_what_an_agent_asks_for_by_itself_is_a_question_only_the_second_time():
    async def approve(_):
        return "once"

    async def run():
        live = approval.LivePolicy(Policy(), GateSteps(approve, harmless_denials=["https://tips.*"]))
        denial = live.current.check(Destination("tips.test", 443))
        return [bool(await live.seek(denial)) for _ in range(2)]

    assert asyncio.run(run()) == [False, True]
