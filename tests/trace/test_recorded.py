"""The commands on sessions that `mur run` recorded in a real sandbox."""

import hashlib
import json
import socket

import pytest

from tests.support.project import Project, bash, eventually
from tests.support.traces import printed, refused, section


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A plain run with hashes only, and then a `--workdir .` run with bodies, a failure and a denial."""
    project = Project(tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("home"))
    project.commands("echo one", trace={"capture": "meta"})
    with socket.create_server(("127.0.0.1", 0)) as unlisted:
        url = f"http://localhost:{unlisted.getsockname()[1]}"
        fetch = f"python3 -c 'import urllib.request as r; r.urlopen(\"{url}\")'"
        project.commands("echo one", fetch, arguments=["--workdir", "."])
    return project


def test_show_and_steps_tell_what_happened(recorded):
    output = printed(recorded, "show")
    assert section(output, "Session")[0] == f"session:    {recorded.sessions()[1].id}"
    assert "exit codes: 1 ok, 1 failed (exit 1)" in section(output, "Shell calls")
    assert "denied:     1" in section(output, "Network")
    rows = [line.split()[0] for line in printed(recorded, "steps").splitlines()[2:]]
    assert rows == ["task", "turn", "tool_call", "shell", "turn", "network", "tool_call", "shell", "turn"]


def test_the_json_of_show_and_steps_holds_the_events_as_recorded(recorded):
    session = recorded.sessions()[1]
    assert json.loads(printed(recorded, "show", "--json"))["events"]["inference"] == session.events("inference")
    steps = json.loads(printed(recorded, "steps", "--json"))["steps"]
    assert [step.pop("depth") for step in steps] == [0, 1, 2, 2, 1, 2, 2, 2, 1]
    assert steps == session.events()[1:-2]


def test_diff_and_report_take_in_both_kinds_of_run(recorded):
    done = recorded.mur("trace", "diff", "--fail-on", "denials")
    assert done.returncode == 1
    assert "turns                  2                3                +1 (A better)\n" in done.stdout
    assert section(done.stdout, "Prefix divergence")[2::2] == [
        "turn 0:  identical  (1 messages)",
        "turn 2:  only in run B",
    ]
    assert "turns                  2.5            0.7            2.0            3.0\n" in printed(recorded, "report")


def test_each_body_hashes_to_its_name(recorded):
    turn = recorded.sessions()[1].events("inference")[1]
    names = {name: turn[f"{name}_sha"] for name in ("system", "tools", "response")}
    for selector, name in (
        names | {f"message:{index}": each for index, each in enumerate(turn["message_shas"])}
    ).items():
        body = recorded.mur("trace", "show", "--body", selector, "--turn", "1", text=False).stdout
        assert hashlib.sha256(body).hexdigest() == name
    as_json = json.loads(printed(recorded, "show", "--body", name, "--json"))
    assert as_json == {"sha256": name, "text": body.decode()}
    assert "capture: meta" in refused(recorded, "show", "@2", "--body", "system", "--turn", "0", code="E-TRC-001")


def test_the_page_shows_a_commands_output_and_the_models_reply(recorded, page):
    page.goto("file://" + printed(recorded, "view", "-o", "page.html").strip())
    assert page.locator(".problem .pill").all_inner_texts() == ["exit 1", "denied"]
    page.locator(".row.command > summary").first.click()
    page.locator(".row.turn > summary").last.click()
    assert "Stdout:\none" in page.locator(".row.command .detail").inner_text()
    assert page.locator(".row.turn .detail pre").first.inner_text() == "done"


def test_follow_prints_steps_while_the_session_runs_and_ends_with_it(project):
    project.scripted([bash("until [ -e go ]; do sleep 0.05; done"), "done"])
    _, session, _ = project.start_session("--task", "Go.")
    text, as_json = project.start("trace", "steps", "--follow"), project.start("trace", "steps", "-f", "--json")
    so_far = [text.stdout.readline() for _ in range(4)]
    assert (so_far[0], so_far[3]) == (f"Session {session.id}  (running)\n", "  turn 0  tool_call  bash\n")
    assert json.loads(as_json.stdout.readline())["event_type"] == "task_start"

    (session.folder / "go").touch()

    *_, last_turn, _, ending = text.stdout.read().splitlines()
    assert (last_turn, text.wait()) == ("  turn 1  end_turn", 0)
    assert ending.startswith("ok  (1 task, 2 turns, ")
    assert [json.loads(line)["depth"] for line in as_json.stdout] == [1, 2, 2, 1]
    assert printed(project, "steps", "--follow") == printed(project, "steps")


def test_follow_ends_when_the_session_is_killed(project):
    project.scripted([bash("sleep 100"), "done"])
    process, session, _ = project.start_session("--task", "Go.")
    eventually(lambda: session.events("inference"))
    follower = project.start("trace", "steps", "--follow")
    assert "(running)" in follower.stdout.readline()
    process.kill()
    assert follower.stdout.read().splitlines()[-1].startswith("interrupted  (1 task, 1 turn, ")
