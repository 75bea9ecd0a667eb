"""`mur trace diff --fail-on`."""

import json
import os

import pytest

from tests.support.traces import Written, refused, section


def verdicts(project, *rules):
    done = project.mur("trace", "diff", "--json", *(f"--fail-on={rule}" for rule in rules))
    broken = {each["rule"]: each["broken"] for each in json.loads(done.stdout)["rules"]}
    assert done.returncode == any(broken.values())
    return broken


def test_a_regression_exits_1_and_names_the_rules_that_broke(project):
    Written(1).end(turns=4).save(project)
    Written(2).denial().end(turns=5).save(project)
    done = project.mur("trace", "diff", "--fail-on", "turns>+20%", "--fail-on", "status", "--fail-on", "denials")
    assert done.returncode == 1
    assert section(done.stdout, "Rules") == [
        "✗ turns>+20%  4 → 5 (+25.0%)",
        "✓ status  ok → ok",
        "✗ denials  0 → 1; newly denied: evil.test",
    ]
    assert done.stderr == "error[E-TRC-010]: run B broke 2 of 3 rules: turns>+20%, denials\n"


def test_a_limit_is_a_share_a_change_or_a_value_and_is_exact(project):
    Written(1).turn(0, cost_usd=0.1).call().end(turns=5, ms=900).save(project)
    Written(2).turn(0, cost_usd=0.11).call().call(status="error").shell().end(turns=6, ms=800).save(project)
    broken = ["turns>=+20%", "turns > +19.9%", "turns>+0", "turns>5", "turns", "duration<-50", "shell_calls>+500%"]
    broken += ["tool_success", "tool_success<90%", "tool_success<-49", "cost>0.1"]
    held = ["turns>+20%", "turns>+1", "turns>6", "duration", "duration_ms<-100", "tool_success<-50%", "cost>+10%"]
    assert verdicts(project, *broken, *held) == dict.fromkeys(broken, True) | dict.fromkeys(held, False)


@pytest.mark.parametrize(
    ("before", "after", "broken"),
    [("ok", "failed", True), ("failed", "canceled", True), ("failed", "ok", False), ("failed", "failed", False)],
)
def test_status_breaks_on_a_change_to_anything_but_ok(project, before, after, broken):
    Written(1).end(before).save(project)
    Written(2).end(after).save(project)
    assert verdicts(project, "status") == {"status": broken}


@pytest.mark.parametrize(("host", "count", "broken"), [("a.test", 2, False), ("a.test", 3, True), ("b.test", 1, True)])
def test_denials_breaks_on_more_of_them_or_on_a_new_host(project, host, count, broken):
    Written(1).denial("a.test").denial("a.test").end().save(project)
    Written(2).denial(host, count=count).end().save(project)
    assert verdicts(project, "denials") == {"denials": broken}


def test_a_rule_does_not_pass_for_want_of_data(project):
    Written(1).end(turns=5).save(project)
    Written(2).end(turns=5).save(project)
    assert verdicts(project, "cost>5") == {"cost>5": True}
    Written(3).turn(0).save(project)
    assert verdicts(project, "turns>+20%", "status") == {"turns>+20%": True, "status": True}


def test_a_broken_rule_exits_1_though_nobody_reads_the_table(project):
    Written(1).end().save(project)
    Written(2).end("failed").save(project)
    reading, writing = os.pipe()
    os.close(reading)
    done = project.mur("trace", "diff", "--fail-on", "status", capture_output=False, stdout=writing)
    os.close(writing)
    assert done.returncode == 1


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("trns>1", "there is no metric 'trns'"),
        ("turns>", "is not a rule"),
        ("status>1", "is not a rule"),
        ("turns>20%", "needs a + or a -"),
        ("tool_success>90", "a rule says when to fail"),
    ],
)
def test_a_bad_rule_is_explained(project, rule, message):
    assert message in refused(project, "diff", "--fail-on", rule, code="E-TRC-002")
