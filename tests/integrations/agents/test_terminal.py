"""`mur claude` and `mur codex`, typed into a shell in tmux."""

import json
import re
import shutil
import subprocess
import time

import pytest

from tests.integrations.agents.real import CLAUDE, CODEX, git, recorded_tokens, write_repository
from tests.network.opened import Witness, capsule
from tests.support.engines import require
from tests.support.project import MUR, eventually
from tests.support.providers import Answer

pytestmark = pytest.mark.integration

PROMPT = "shell>"
READY = {"claude": "bypass permissions on", "codex": "for shortcuts"}
CONTINUE = {"claude": "--continue", "codex": "resume --last"}


class Tmux:
    """A tmux server of the test's own, with one shell."""

    def __init__(self, project):
        self._project = project
        shell = ["env", f"PS1={PROMPT} ", "bash", "--norc"]
        self.ask("new-session", "-d", "-x", "200", "-y", "50", "-c", project.folder / "repo", *shell)

    def ask(self, *arguments):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", "tmux.socket", *arguments]  # a whole path may be too long
        env = {name: value for name, value in self._project.env.items() if name != "CI"}
        return subprocess.check_output(command, cwd=self._project.home, env=env, text=True)

    @property
    def screen(self):
        return self.ask("capture-pane", "-p")

    def until(self, pattern):
        """Waits for the screen to match, and returns it."""
        try:
            return eventually(lambda: re.search(pattern, screen := self.screen, re.DOTALL) and screen, 90)
        except AssertionError:
            pytest.fail(f"{pattern!r} is not on the screen:\n{self.screen}")

    def press(self, key):
        self.ask("send-keys", key)

    def enter(self, line):
        """Pastes it, since an agent takes an Enter that comes soon after fast typing for a line break."""
        self.ask("set-buffer", "--", line, ";", "paste-buffer", "-p")
        self.until(re.escape(line))
        self.press("Enter")

    def until_shell(self):
        return self.until(rf"\n{PROMPT}\s*$")


@pytest.fixture
def shell(project):
    """Starts a shell in a repository that has no manifest, with an agent on its PATH and a stand-in's variables."""
    require(shutil.which("tmux"), "tmux")
    started = []

    def start(agent, provider):
        write_repository(project)
        agent.put_on_path(project)
        project.env |= agent.variables(provider)
        started.append(Tmux(project))
        return started[-1]

    yield start
    for each in started:
        each.ask("kill-server")


def titles(body):
    """Answers the requests in which an agent has its conversation named."""
    is_aside = "format" in body.get("text", {}) if "input" in body else not body.get("tools")
    return '{"title": "A title"}' if is_aside else None


@pytest.mark.parametrize("engine", ["docker", "bubblewrap"])
@pytest.mark.parametrize("agent", [CLAUDE, CODEX], ids=repr)
def test_a_user_works_with_the_agent_and_goes_on_later_and_undoes_it(project, shell, agent):
    project.write("repo/.env.local", "TOKEN=for-my-eyes-only\n")
    command = "cat .env.local; sed -i 's/a - b/a + b/' add.py; curl -s https://denied.test; true"
    with agent.api(
        [agent.run(command), agent.answer("It adds now."), agent.answer("I recall.")], aside=titles
    ) as model:
        tmux = shell(agent, model)
        tmux.enter(f"{MUR} {agent.name}")
        assert "warning" not in tmux.until(READY[agent.name]).lower()
        tmux.enter("Mend the sum.")
        assert "warning" not in tmux.until("It adds now").lower()
        tmux.enter("/exit")
        screen = tmux.until_shell()
        (session,) = project.sessions()
        end = session.event("session_end")
        assert f"{end['total_turns']} turns: {end['total_input_tokens']:,} tokens in" in screen
        assert agent.served(model.usages[0]) in recorded_tokens(session)
        assert re.findall("--allow (.*)", screen) == ["'https://denied.test'"]
        assert not re.search("warning|error|gateway", screen)
        assert git(project, "status", "--short", "add.py") == "M add.py"
        undo = re.search("the session made 1 change: .* `mur (undo .*)`", screen)[1]
        assert f"run `mur {agent.name}` with the same flags, and `{CONTINUE[agent.name]}`" in screen

        tmux.enter(f"clear; {MUR} {agent.name} {CONTINUE[agent.name]} --model {model.model}")
        tmux.until(f"It adds now.*{READY[agent.name]}")
        tmux.enter("What did you do?")
        tmux.until("I recall")
        tmux.enter("/exit")
        assert "--allow" not in tmux.until_shell()

    assert model.refusals == []
    last = [request.body for request in model.requests if not titles(request.body)][-1]
    assert last["model"] == model.model
    assert "Mend the sum." in json.dumps(last)
    assert "for-my-eyes-only" not in json.dumps(last)
    tmux.enter(f"clear; {MUR} {undo}")
    eventually(lambda: not git(project, "status", "--short", "add.py"))


@pytest.mark.parametrize("agent", [CLAUDE, CODEX], ids=repr)
def test_ctrl_c_and_a_resize_reach_the_agent(project, shell, agent):
    long_answer = " ".join(f"word{number:02}" for number in range(20))
    with agent.api([agent.answer(long_answer), agent.run("touch started; sleep 200")], aside=titles) as model:
        tmux = shell(agent, model)
        tmux.enter(f"{MUR} {agent.name}")
        tmux.until(READY[agent.name])
        tmux.enter("Talk.")
        tmux.until(long_answer)
        tmux.ask("resize-window", "-x", "100")
        tmux.until(r"word\d\d\n +word\d\d [^\n]*word19")  # tmux itself would cut the line, and not indent the rest
        tmux.enter("Wait.")
        eventually((project.folder / "repo" / "started").exists, 90)
        tmux.press("C-c")
        tmux.until("[Ii]nterrupted")
        tmux.enter("/exit")
        tmux.until_shell()

    assert project.sessions()[0].event("session_end")["exit_status"] == "ok"


def test_ctrl_z_in_claude_returns_to_the_shell_and_fg_goes_on(project, shell):
    with CLAUDE.api(["I am suspended from nothing.", "Still here."], aside=titles) as model:
        tmux = shell(CLAUDE, model)
        tmux.enter(f"{MUR} claude")
        tmux.until(READY["claude"])
        tmux.enter("Say the word.")
        tmux.until("from nothing")
        tmux.press("C-z")
        assert "Stopped" in tmux.until_shell()
        tmux.enter("fg")
        tmux.until(READY["claude"])
        tmux.enter("Are you there?")
        tmux.until("Still here")
        tmux.enter("/exit")
        tmux.until("tokens in")


def test_claude_has_its_tokens_counted_through_the_gateway(shell):
    with CLAUDE.api() as model:
        tmux = shell(CLAUDE, model)
        tmux.enter(f"{MUR} claude")
        tmux.until(READY["claude"])
        tmux.enter("/context")
        tmux.until("Free space")
        tmux.enter("/exit")
        assert "note:" not in tmux.until_shell()

    assert model.counted
    assert model.refusals == model.requests == []


@pytest.mark.parametrize(
    ("agent", "arguments"), [(CLAUDE, ["-p"]), (CODEX, ["exec", "--skip-git-repo-check"])], ids=str
)
def test_off_a_terminal_the_agents_own_flags_and_output_pass_through(project, agent, arguments):
    agent.put_on_path(project)
    with agent.api([agent.answer("Hello.")]) as model:
        done = project.mur(agent.name, *arguments, "Greet me.", env=agent.variables(model))

    assert (done.returncode, done.stdout) == (0, "Hello.\n"), done.stderr
    assert "Greet me." in json.dumps(model.requests[0].body)


@pytest.mark.parametrize("agent", [CLAUDE, CODEX], ids=repr)
def test_an_agent_that_is_stopped_leaves_the_terminal_as_it_was(project, shell, agent):
    project.write("repo/murmur.yaml", {"name": "a", "version": "1", "agent": agent.name, "inference": {"max_turns": 2}})
    with agent.api([agent.run("true")] * 2, aside=titles) as model:
        tmux = shell(agent, model)
        tmux.enter(f"echo before$((6 * 7)); {MUR} {agent.name}")
        tmux.until(READY[agent.name])
        tmux.enter("Go.")
        tmux.until("no answer within 2 turns")
        assert "before42" in tmux.until_shell()
    assert tmux.ask("display", "-p", "#{alternate_on} #{mouse_any_flag} #{cursor_flag}").split() == ["0", "0", "1"]


def test_the_cap_on_our_own_loops_turns_does_not_end_a_conversation(project, shell):
    with CLAUDE.api([CLAUDE.run("true"), CLAUDE.answer("It ran.")], aside=titles) as model:
        project.write("repo/murmur.yaml", model.manifest(inference={"max_turns": 1}))
        tmux = shell(CLAUDE, model)
        tmux.enter(f"{MUR} claude")
        tmux.until(READY["claude"])
        tmux.enter("Go.")
        tmux.until("It ran")
        tmux.enter("/exit")
        assert "max_turns does not apply" in tmux.until_shell()


def test_off_a_terminal_a_refused_key_stops_the_agent(project):
    CLAUDE.put_on_path(project)
    with CLAUDE.api(key="sk-another-one") as model:
        done = project.mur("claude", "-p", "Go.", env=CLAUDE.variables(model))
    assert (done.returncode, "claude was stopped: the provider answered 401" in done.stderr) == (1, True)


def test_off_a_terminal_the_deadline_is_not_for_all_of_the_agents_work(project):
    def slowly(events):
        time.sleep(9)
        yield from events

    CLAUDE.put_on_path(project)
    with CLAUDE.api([Answer("Done.", edit=slowly)]) as model:
        project.write("murmur.yaml", model.manifest(capabilities={"limits": {"deadline_seconds": 8}}))
        done = project.mur("claude", "-p", "Go.")
    assert (done.returncode, done.stdout) == (0, "Done.\n"), done.stderr


@pytest.mark.parametrize("agent", [CLAUDE, CODEX], ids=repr)
def test_a_question_stays_over_the_agents_screen_until_it_is_answered(project, shell, serve, agent):
    entry = f"http://listed.test:{serve(Witness).port}"
    with agent.api([agent.run(f"curl -s {entry}/"), agent.answer("It came.")], aside=titles) as model:
        project.write("repo/murmur.yaml", {"name": "asking", "version": "1", **capsule()})
        tmux = shell(agent, model)
        tmux.enter(f"{MUR} {agent.name} --ask")
        tmux.until(READY[agent.name])
        tmux.enter("Fetch it.")
        assert tmux.until(f"^waiting: [^\n]* run: mur policy allow {entry} ").count("waiting: ") == 1
        assert project.mur("policy", "allow", entry).returncode == 0
        tmux.until("^(?!.*mur policy allow).*It came")
    assert [(each["decision"], each["entry"]) for each in project.sessions()[0].events("approval")] == [
        ("session", entry)
    ]
