"""`mur eval run --url`."""

from tests.evaluation.datasets import evaluate, folder_of, trials, verdicts, write_cases
from tests.serve.served import TOKENS
from tests.support.sandbox_server import LIMITED


def test_trials_run_on_the_server_within_its_quota_and_are_judged_and_kept_here(project, sandbox_server):
    project.env["MURMUR_A2A_TOKEN"] = LIMITED["token"]
    project.write("start/given", "")
    project.write("hidden/check.sh", 'touch by-check; test "$(cat total)" = "$1" && ! grep check.sh seen && ls given')
    checked = [
        {"task": "Go.", "start": "start", "check": {"command": f"sh check.sh {n}", "files": "hidden"}} for n in "45"
    ]
    write_cases(project, *checked, "Scored.")
    report = evaluate(project, "--url", sandbox_server.url, "--jobs", 2)
    assert verdicts(report) == ["pass", "fail", "fail"]
    first, second, scored = trials(report)
    assert (second["reason"], scored["reason"]) == ("the check exited with 1", "max_turns: 2 of at most 1 turns")
    changes = project.mur("changes", first["session_id"]).stdout
    assert ("total" in changes, "by-check" in changes, "check.sh" in changes) == (True, False, False)
    assert "bash" in project.mur("trace", "steps", first["session_id"]).stdout
    assert LIMITED["token"] not in (folder_of(project) / "plan.json").read_text()
    assert verdicts(evaluate(project, "--resume", "--repeat", 1)) == ["pass", "fail", "fail"]


def test_an_external_agent_can_be_an_arm_and_a_spent_quota_is_no_verdict(project, sandbox_server):
    project.env["MURMUR_A2A_TOKEN"] = "token-of-di"  # whose first model call uses up the day's tokens
    write_cases(project, {"task": "Go.", "check": {"command": "grep 4 total"}})
    arguments = "external", "--variant", "agent", "--url", sandbox_server.url, "--jobs", 1, "--repeat", 2
    judged = {(each["arm"], each["repeat"]): each for each in trials(evaluate(project, *arguments, status=1))}
    assert judged.pop(("baseline", 1))["verdict"] == "pass"
    assert {(each["verdict"], "daily-tokens=1" in each["reason"]) for each in judged.values()} == {("error", True)}


def test_an_arm_must_be_one_of_the_servers_capsules_with_an_agent(project, sandbox_server):
    project.env["MURMUR_A2A_TOKEN"] = LIMITED["token"]
    write_cases(project, "Go.")
    for arguments, words in (
        (["--variant", "plain"], "no capsule named 'plain' with an agent"),
        (["--max-usd", 1], "needs inference.pricing"),
        (["--engine", "docker"], "the server decides that"),
    ):
        done = project.mur("eval", "run", "agent", "--url", sandbox_server.url, *arguments)
        assert (done.returncode, words in done.stderr) == (1, True), done.stderr


def test_a_caller_can_run_nothing_beside_the_agent(http, sandbox_server):
    client, asked = http(), {"template": "agent", "attempt": {"task": "Go."}}
    for more in ({"env": {"BASH_ENV": "x"}}, {"template": "plain"}):
        assert client.post(f"{sandbox_server.url}/sandboxes", json=asked | more).status_code == 403
    sandbox = client.post(f"{sandbox_server.url}/sandboxes", json=asked).json()["id"]
    done = client.post(f"/{sandbox}/calls", json={"kind": "exec", "command": "true"}).json()
    assert (done["error"]["code"], client.delete(f"/{sandbox}").status_code) == ("E-API-005", 204)


def test_a_check_is_cut_to_the_templates_deadline(project, sandbox_server):
    project.env["MURMUR_A2A_TOKEN"] = TOKENS["ada"]
    write_cases(project, {"task": "Go.", "check": {"command": "sleep 1000"}})
    (trial,) = trials(evaluate(project, "hasty", "--url", sandbox_server.url))
    assert trial["verdict"] == "fail"
