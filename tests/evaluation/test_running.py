"""`mur eval run`, in real sandboxes."""

import hashlib
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.evaluation.datasets import PRICES, evaluate, folder_of, trials, verdicts, write_cases
from tests.support.project import bash, eventually
from tests.support.providers import KEY, Failure
from tests.support.terminal import PseudoTerminal
from tests.tools.kits import hook, scripted

ENGINES = ["bubblewrap", "docker", pytest.param("kubernetes", marks=pytest.mark.cluster)]


@pytest.mark.parametrize("engine", ENGINES)
def test_each_trial_has_its_own_copy_and_meets_the_checks_files_only_once_it_is_over(project, model, engine):
    project.use_engine(engine)
    project.write("start/a.txt", "start\n")
    project.write("hidden/check.sh", 'sleep 0.3; grep -qx real answer && [ "$(cat a.txt | xargs)" = "start more" ]')
    project.write("hidden/answer", "real\n")
    linger = "setsid bash -c 'while sleep 0.05; do [ -e answer ] && echo fake > answer; done' &>/dev/null &"
    check = {"command": "bash check.sh", "files": "hidden"}
    write_cases(
        project,
        {"task": f"test -e check.sh || echo more >> a.txt; {linger}", "start": "start", "check": check},
        {"task": "echo true > check.sh", "start": "start", "check": check},
    )

    report = evaluate(project, "--repeat", 2, "--engine", engine)

    assert verdicts(report) == ["pass", "pass", "fail", "fail"]
    assert os.listdir(project.folder / "start") == ["a.txt"]
    changes = project.mur("changes", trials(report)[0]["session_id"]).stdout
    assert re.findall(r"(?m)^  \w+ +(\S+)", changes) == ["a.txt"]
    assert not [session for session in project.sessions() if project.sandboxes_of(session)]
    assert not list(project.home.glob(".murmur/copies/*"))


def test_trials_run_at_once_but_no_more_than_jobs(project, model):
    write_cases(project, *["sleep 1"] * 5)
    evaluate(project, "--jobs", 2)
    spans = [
        [session.event(kind)["timestamp"] for kind in ("session_start", "session_end")]
        for session in project.sessions()
    ]
    assert max(sum(start <= moment < end for start, end in spans) for moment, _ in spans) == 2


def test_arms_may_differ_in_prompt_model_or_agent(project, model):
    project.write("variant/murmur.yaml", model.manifest(inference={"system_prompt": "Be brief.", "model": "other"}))
    model.models += ("other",)
    project.write(
        "agent.yaml",
        {"name": "own", "version": "1", "agent": {"command": ["bash"]}}
        | {"inference": model.manifest()["inference"], "artifacts": model.manifest()["artifacts"]},
    )
    write_cases(project, {"task": "touch made", "check": "test -e made"})

    report = evaluate(project, "--variant", "variant", "--variant", "agent.yaml")

    assert [(arm["name"], arm["model"], arm["agent"]) for arm in report["arms"]] == [
        ("baseline", model.model, None),
        ("variant", "other", None),
        ("variant-2", model.model, "bash"),
    ]
    assert verdicts(report) == ["pass"] * 3
    asked = {(each.body["model"], "Be brief." in json.dumps(each.body)) for each in model.requests}
    assert asked == {(model.model, False), ("other", True)}


def test_a_fault_of_the_providers_is_an_error_and_is_run_again_while_a_failure_is_not(project, model):
    project.write("murmur.yaml", model.manifest(inference={"max_turns": 1}))
    slow = {"command": "sleep 100", "timeout_secs": 1}
    write_cases(
        project, *({"task": f": {at}", "check": each} for at, each in enumerate(["true", "false", slow, "true"]))
    )
    model.refused = {": 3"}

    report = evaluate(project, status=1)

    assert [(each["verdict"], each["check"]) for each in trials(report)] == [
        ("pass", "pass"),
        ("fail", "fail"),
        ("fail", "timed_out"),
        ("error", "not_run"),
    ]
    assert "not today" in trials(report)[3]["reason"]
    total = report["total"]["baseline"]
    assert (total["failures"], total["errors"], total["pass_rate"], report["complete"]) == (2, 1, 1 / 3, False)

    model.refused, model.tasks = set(), []
    report = evaluate(project, "--resume")
    assert (model.tasks, verdicts(report), report["complete"]) == ([": 3"], ["pass", "fail", "fail", "pass"], True)


@pytest.mark.parametrize(
    "words",
    [
        "prompt is too long: 209353 tokens > 199999 maximum",
        "This model's maximum context length is 2049 tokens, however you requested 2054 tokens",
        "The input token count (337807) exceeds the maximum number of tokens allowed (65536).",
    ],
)
def test_an_agent_that_outgrows_its_context_has_failed(project, model, words):
    model.aside = lambda _: Failure(400, words)
    write_cases(project, {"task": "Go.", "check": "false"})
    assert verdicts(evaluate(project)) == ["fail"]


def test_an_arm_that_only_has_errors_stops_the_evaluation_and_may_be_mended(project, model):
    project.write("murmur.yaml", model.manifest(sandbox={"setup": {"run": ["false"]}}))
    write_cases(project, *["true"] * 6)
    done = project.mur("eval", "run", "--jobs", 1)
    assert (done.returncode, len(project.sessions())) == (1, 5)
    assert "5 cases in a row ended in error on the baseline, the last with E-RUN-015" in done.stderr

    project.write("murmur.yaml", model.manifest())
    assert verdicts(evaluate(project, "--resume")) == ["pass"] * 6


@pytest.mark.parametrize(("flag", "unit"), [("--max-tokens", "tokens"), ("--max-usd", "usd")])
def test_the_cap_stops_an_agent_that_would_go_on_and_still_holds_on_a_resume(project, flag, unit):
    project.scripted([bash("true")] * 8 + ["Done."], inference=PRICES)
    write_cases(project, "Go.", "Go.")
    cap = {"tokens": 400, "usd": 0.002}[unit]

    report = evaluate(project, flag, cap, "--jobs", 1, status=1)

    (session,) = project.sessions()
    calls = [
        {"tokens": each["input_tokens"] + each["output_tokens"], "usd": each["cost_usd"]}[unit]
        for each in session.events("inference")
    ]
    assert sum(calls[:-1]) < cap <= sum(calls) == pytest.approx(report["spent"][unit])
    assert (report["runs_recorded"], report["complete"]) == (0, False)
    again = project.mur("eval", "run", "--resume")
    assert (again.returncode, len(project.sessions())) == (1, 1)
    assert f"resume it with a higher {flag}" in again.stderr
    assert verdicts(evaluate(project, "--resume", flag, 10**6)) == ["pass", "pass"]


def test_no_trial_sees_anothers_commits_nor_the_evaluations_own_files(project, model):
    project.write(".env", "OTHER=secret\n")
    project.write(project.home / ".gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n")
    project.write("a.txt", "")
    steps = "git init -qb main && git add a.txt && git commit -qm Start"
    subprocess.run(steps, shell=True, cwd=project.folder, env=project.env, check=True)
    seen = f"test $(git rev-list --all --count) = 2 && ! grep -rs -e {KEY} -e secret -e case_id . && ! ls workdir/*"
    write_cases(project, {"task": "git commit --allow-empty -m Mine", "start": ".", "check": ["bash", "-c", seen]})

    assert verdicts(evaluate(project, "--repeat", 2, "--jobs", 1)) == ["pass", "pass"]
    status = subprocess.check_output("git branch; git status --short", shell=True, cwd=project.folder, text=True)
    assert status.split() == ["*", "main", "??", ".env", "??", "eval.jsonl", "??", "murmur.yaml"]


def test_a_terminal_gets_a_bar_and_no_control_characters_from_a_case(project, model):
    write_cases(project, {"case_id": "[bold]\x1b]0;title\x07", "task": "sleep 1.5"})
    with PseudoTerminal() as terminal:
        process = terminal.start(project, "eval", "run")
        eventually(lambda: terminal.shown and process.poll() is not None, 200)
        assert "\x1b]0;" not in terminal.shown
        assert process.returncode == 0
        assert all(words in terminal.shown for words in ("1/1", "1 pass; ", r"[bold]\x1b]0;title\x07", "report.html"))
    assert (folder_of(project) / "report.html").exists()


def test_hooks_get_the_ids_of_the_case_and_the_dataset_and_commands_do_not(project):
    watcher = hook(project, "watcher", "#!/bin/sh\necho $MURMUR_DATASET_ID/$MURMUR_CASE_ID >&2\n", "on-task-end")
    scripted(project, ["Done."], watcher, observability={"eval": {"dataset_id": "bugs"}})
    write_cases(project, {"task": "Go.", "check": "printenv MURMUR_CASE_ID"})
    (trial,) = trials(evaluate(project))
    assert "bugs/a" in (Path(trial["trace"]).parent / "logs/hook-watcher.log").read_text()
    assert trial["reason"] == "the check exited with 1"


def test_an_arm_has_the_hash_of_its_manifest(project, model):
    write_cases(project, "true")
    (arm,) = evaluate(project)["arms"]
    assert arm["manifest_sha256"] == hashlib.sha256((project.folder / "murmur.yaml").read_bytes()).hexdigest()


def test_a_trial_that_fails_by_its_done_check_says_so(project):
    project.scripted(["Done."], lifecycle={"done_check": {"command": "false", "limit": 0}})
    write_cases(project, "Go.")
    (trial,) = trials(evaluate(project))
    assert (trial["verdict"], trial["reason"]) == ("fail", "the done check still fails")
