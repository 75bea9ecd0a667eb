"""`mur trace` on the sessions of an agent that runs its own tools."""

import fcntl
import json

from tests.support.small_agent import TASK, run_agent
from tests.support.traces import Written, printed, section, sha


def overlapping(number=1, statuses=("ok", "unknown"), **start):
    """Two conversations at once. The result of turn 0's call comes after turn 1."""
    run = Written(number, **{"agent": "claude", "model": "", "max_turns": 0} | start)
    first = run.turn(0, model="large", cost_usd=0.5).events[-1]
    run.turn(1, model="small", input_tokens=5, interrupted=True)
    run.call("late", status=statuses[0], reported=True, parent_id=first["event_id"], turn=0)
    return run.call("other", 90_000, status=statuses[1], reported=True).end()


def test_show_tells_what_the_host_saw_from_what_the_agent_said(project):
    run_agent(project)
    shown = printed(project, "show")
    assert section(shown, "Session")[2:4] == ["agent:      python3", "model:      large"]
    assert [line.split()[:2] for line in section(shown, "Models")] == [["large", "2"], ["small", "1"]]
    refused, removed = section(shown, "Gateway")
    assert (refused.split()[:2], "/v1/files" in refused) == (["✗", "refused"], True)
    assert (removed.split()[0], "web_search" in removed) == ("removed", True)
    count, _, results, answered, unanswered = section(shown, "Tool calls")
    assert count == "count:      3  (1 ok, 1 error, 1 with no result)  success 50.0%"
    assert results == "results:    as the agent reported them; the host saw only the calls"
    assert ("✓ reported" in answered, "✗ reported" in answered) == (True, True)
    assert unanswered == '  turn 2  bash ? no result  {"command":"never run"}'
    assert section(shown, "Agent process")[0].startswith("✓ python3 agent.py  exit 0")
    assert ("Shell calls" in shown, "Compaction" in shown) == (False, False)

    assert printed(project, "show", "--body", "task") == TASK
    assert printed(project, "show", "--body", "system", "--turn", 1) == "Be brief."
    assert "tester (python3)" in printed(project, "list")
    steps = printed(project, "steps", "-v").splitlines()
    assert steps[2].endswith("“Fix the greeting, and check it.”")
    assert (steps[3], steps[-1].split()[0]) == ("  turn 0  end_turn  (small)", "agent")

    session = json.loads(printed(project, "show", "--json"))
    assert (session["agent"], session["gateway"]) == ("python3", {"refused": 1, "removed": 1, "failed": 0})
    assert session["tool_calls"].items() >= {"count": 3, "ok": 1, "failed": 1, "reported": 3, "unknown": 1}.items()
    assert sum(model["input_tokens"] for model in session["models"]) == session["input_tokens"]


def test_a_call_with_no_result_is_neither_a_failure_nor_slow(project):
    overlapping(1, ("ok", "ok")).save(project)
    overlapping(2).save(project)
    metrics = json.loads(printed(project, "diff", "--json", "--fail-on", "tool_success"))["metrics"]
    assert (metrics["tool_success"]["b"], metrics["tool_latency_ms"]["b"]) == (100, 10)
    report = json.loads(printed(project, "report", "--json"))
    assert (report["metrics"]["tool_success"]["min"], report["agents"]) == (100, {"claude": 2})
    assert "as they reported them:\n  claude " in printed(project, "report")
    overlapping(3, ("unknown", "unknown")).save(project)
    assert section(printed(project, "show"), "Tool calls")[0] == "count:      2  (2 with no result)"


def test_a_late_result_is_shown_with_its_own_turn(project):
    overlapping().save(project)
    assert printed(project, "steps").splitlines()[3:] == [
        "  turn 0  tool_call  bash  (large)",
        "    tool_call  bash  10ms  ✓ reported",
        "  turn 1  cut off  bash  (small)",
        "    tool_call  bash  ? no result",
    ]
    shown = printed(project, "show")
    assert section(shown, "Turns") == ["count:      2", "cut off:    1  (their tokens are those seen until then)"]
    assert section(shown, "Models") == ["large  1 turn  in 100, out 10  $0.5000", "small  1 turn  in 5, out 10"]


def test_a_late_result_names_its_turn_when_it_is_followed(project):
    trace = overlapping().save(project)
    with trace.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)  # as a session that runs does
        follower = project.start("trace", "steps", "--follow")
        rows = [follower.stdout.readline().strip() for _ in range(7)]
    assert rows[5:] == ["tool_call  bash  10ms  ✓ reported  (of turn 0)", "tool_call  bash  ? no result"]


def test_the_agents_process_is_not_compared_with_a_models_commands(project):
    Written(1).turn(0).call().shell().shell().end().save(project)
    Written(2, agent="codex").turn(0).call(reported=True).shell("codex exec").end().save(project)
    rows = {line[:22].strip(): line[22:].split() for line in printed(project, "diff").splitlines()}
    assert rows["shell calls"] == ["2", "—", "—"]
    assert (rows["agent"], rows["tool results"][-2]) == (["built", "in", "codex", "—"], "reported")
    assert "run B has no value to check" in project.mur("trace", "diff", "--fail-on", "shell_calls").stdout


def test_a_request_for_a_title_is_not_taken_for_the_agents_prompt(project):
    title, work = ({"system_sha": sha(name), "tools_sha": sha(tools)} for name, tools in (("a", "[]"), ("b", "[{}]")))
    Written(1, agent="claude").turn(0, **title).turn(1, **work).end().save(project)
    Written(2, agent="claude").turn(0, **work).turn(1, **title).end().save(project)
    assert json.loads(printed(project, "diff", "--json"))["divergence"]["system"] == {"a": sha("b"), "b": sha("b")}


def test_an_agent_cannot_make_a_summary_grow_with_its_models_names(project):
    run = Written(agent="claude")
    for number in range(150):
        run.turn(number, model=f"model-{number}")
    run.end().save(project)
    models = json.loads(printed(project, "show", "--json"))["models"]
    assert (len(models), models[0]["model"], models[0]["turns"]) == (101, "*", 50)
