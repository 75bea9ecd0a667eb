"""`mur rig test`: checks, faults and reports."""

import os
import shlex
import shutil
from xml.etree import ElementTree

import pytest

from tests.a2a.capsules import ASKS, ask, delegate, peers
from tests.rig.rigs import (
    PLAIN,
    REPOSITORY,
    arrows,
    assert_no_sandbox_is_left,
    case,
    graph,
    rig_test,
    scripted,
    sessions_of,
    write_rig,
)
from tests.support.project import bash


def copy_example(project, name):
    source = REPOSITORY / "examples" / name
    return shutil.copytree(source, project.folder / name, ignore=shutil.ignore_patterns("workdir"))


def test_the_example_of_two_capsules_passes_with_no_key(project):
    folder = copy_example(project, "two-capsules")
    assert "2 passed, 0 failed" in rig_test(project, "two-capsules").stdout
    assert arrows(graph(folder)) == ["lead -> worker"]
    assert sessions_of(project, "worker")[0].exit_codes == [0]


def test_the_research_example_draws_one_failed_node_among_eight_green(project, page):
    folder = copy_example(project, "research")
    rig_test(project, "research/rig.yaml")
    assert [code for session in project.sessions() for code in session.exit_codes] == [0, 0, 0]
    assert_no_sandbox_is_left(project)

    page.goto((folder / "workdir" / "topology.html").as_uri())
    colours = page.locator(".node").evaluate_all(
        "nodes => nodes.map((n) => [n.querySelector('text').textContent, n.querySelector('rect').getAttribute('fill')])"
    )
    assert [name for name, colour in colours if colour == "#f44336"] == ["surveys"]
    assert [colour for _, colour in colours].count("#4caf50") == 8
    assert page.locator(".edge").count() == 8


def test_each_check_holds_when_true_and_shows_both_values_when_false(project):
    denied = bash("python3 -c 'import urllib.request as r; r.urlopen(\"http://unlisted.test/\")'")
    members = {
        "lead": scripted(delegate("worker"), "All <done>\x1b[2J", calls=["worker", "spare"]),
        "worker": scripted(denied, "no luck"),
        "spare": {"stub": "unused"},
    }
    right = case(
        "right",
        answer={"contains": ["All", "done"], "lacks": "luck", "matches": "^All .done"},
        calls="lead->worker",
        denials="worker -> unlisted.test:80",
        tasks={"worker": "completed", "spare": []},
        tools={"worker": "bash", "spare": []},
        max_turns=4,
        max_tokens=100_000,
    )
    wrong = case(
        "wrong",
        state="failed",
        answer={"equals": "All", "contains": "luck", "lacks": "done", "matches": "^done"},
        calls=["lead -> spare"],
        denials=[],
        tasks={"worker": ["completed", "completed"]},
        tools={"worker": []},
        max_turns=3,
        max_tokens=1,
    )
    write_rig(project, members, right, wrong)

    report = rig_test(project, "--output", "reports", status=1).stdout

    flat = " ".join(report.split())
    assert ("PASS right" in flat, "FAIL wrong" in flat, "1 passed, 1 failed" in flat) == (True, True, True)
    answer = r'actual: "All <done>\u001b[2J"'
    for words in (
        "cases[1].expect.state expected: failed actual: completed",
        f'expect.answer expected: "All" {answer}',
        f'expect.answer.contains expected: text with "luck" {answer}',
        f'expect.answer.lacks expected: text without "done" {answer}',
        f"expect.answer.matches expected: a match for ^done {answer}",
        "expect.calls expected: [lead -> spare] actual: [lead -> worker]",
        "expect.denials expected: [] actual: [worker -> unlisted.test:80]",
        "expect.tasks.worker expected: [completed, completed] actual: [completed]",
        "expect.tools.worker expected: [] actual: [bash]",
        "expect.max_turns expected: at most 3 actual: 4",
        "expect.max_tokens expected: at most 1 actual:",
    ):
        assert words in flat
    command = shlex.split(report.partition("expect.denials")[2].partition("trace:")[2].splitlines()[0])
    assert "unlisted.test" in project.mur(*command[1:]).stdout

    suite = ElementTree.parse(project.folder / "reports" / "junit.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["2", "1", "0"]
    assert [(each.get("name"), len(each)) for each in suite] == [("right", 0), ("wrong", 1)]
    assert "expected: at most 3" in suite.findtext("testcase/failure")


@pytest.mark.parametrize("worker", [scripted("fine"), {"stub": "fine"}], ids=["capsule", "stub"])
def test_a_case_makes_a_member_slow_failing_or_dead_for_itself_alone(project, worker):
    conditions = {
        "slow": ({"slow": 60}, ["canceled"], "did not answer within 3 s"),
        "failing": ("failing", ["failed"], "the case makes this member fail"),
        "dead": ("dead", [], "cannot reach"),
        "swapped": ({"stub": "other"}, ["completed"], "other"),
        "a little slow": ({"slow": 0.1}, ["completed"], "fine"),
    }
    cases = [
        case(name, given={"worker": given}, calls="lead -> worker", tasks={"worker": states})
        for name, (given, states, _) in conditions.items()
    ]
    members = {"lead": scripted(delegate("worker"), "done", calls=["worker"]), "worker": worker}
    write_rig(project, members, *cases, lifecycle={"delegation_deadline_secs": 3})
    rig_test(project)
    for session, (*_, told) in zip(sessions_of(project, "lead"), conditions.values(), strict=True):
        assert told in session.outputs[0]


def test_a_case_that_runs_out_of_time_is_an_error_and_the_next_still_runs(project):
    write_rig(
        project,
        {"lead": scripted(bash("sleep 100"), "late"), "other": {"stub": "here"}},
        case("stuck \x01") | {"timeout": 1},
        case("next", answer="here") | {"to": "other"},
    )
    assert "no answer within 1 s" in rig_test(project, status=1).stdout
    suite = ElementTree.parse(project.folder / "workdir" / "junit.xml").find("testsuite")
    assert [[problem.tag for problem in each] for each in suite] == [["error"], []]
    assert_no_sandbox_is_left(project)
    assert "1 passed, 0 failed" in rig_test(project, "-k", "NEXT").stdout
    assert "the cases are" in rig_test(project, "-k", "absent", status=1).stderr


def test_a_member_takes_many_callers_at_once_and_a_question_is_an_answer(project):
    project.write("script.yaml", [delegate(*["worker"] * 5), ask("Which?")])
    members = {"lead": {"manifest": "plain.yaml", "script": "script.yaml", "calls": "worker"}, "worker": scripted("ok")}
    expected = case(state="input-required", answer="Which?", tasks={"worker": ["completed"] * 5})
    write_rig(project, members, expected, artifacts=[*PLAIN["artifacts"], ASKS[1]])
    rig_test(project)


def test_a_peer_in_a_manifest_is_no_edge_of_the_rig(project, serve):
    outside = serve()
    members = {"lead": scripted(delegate("outside"), "done")}
    write_rig(project, members, case(calls=[]), capabilities=peers(outside=f"localhost:{outside.port}"))
    assert "peers.outside: is left out" in rig_test(project).stderr
    assert outside.connections == 0


@pytest.mark.parametrize(("writable", "said"), [(True, "let the capsule change rig.yaml"), (False, ".env to the")])
def test_a_mount_cannot_hand_a_capsule_the_rig_or_its_keys(project, writable, said):
    mounts = [{"source": "..", "target": "/project", "writable": writable}]
    project.write("lead/murmur.yaml", PLAIN | {"sandbox": {"mounts": mounts}})
    project.write(".env", "NEVER_SET=a-key-for-this-test")
    write_rig(project, {"lead": scripted("done", manifest="lead")}, case())
    assert said in rig_test(project, status=1).stderr
    assert project.sessions() == []


@pytest.mark.parametrize(
    ("source", "writable", "said"),
    [
        ("worker", True, "let the capsule change worker/murmur.yaml"),
        ("worker", False, "worker/.env to the capsule"),
        ("scripts", True, "let the capsule change scripts/worker.yaml"),
        ("rig.recordings", True, "let the capsule change rig.recordings/it-works.yaml"),
    ],
)
def test_a_mount_cannot_hand_a_capsule_what_another_member_runs_on(project, source, writable, said):
    mounts = [{"source": f"../{source}", "target": "/theirs", "writable": writable}]
    project.write("lead/murmur.yaml", PLAIN | {"sandbox": {"mounts": mounts}})
    project.write("worker/murmur.yaml", PLAIN)
    project.write("worker/.env", "NEVER_SET=a-key-for-this-test")
    project.write("scripts/worker.yaml", "[done]")
    worker = {"manifest": "worker", "script": "scripts/worker.yaml"}
    write_rig(project, {"lead": scripted("done", manifest="lead"), "worker": worker}, case())
    assert said in rig_test(project, status=1).stderr
    assert project.sessions() == []


def test_a_mount_cannot_show_another_members_env_that_is_a_pipe(project):
    project.write("lead/murmur.yaml", PLAIN | {"sandbox": {"mounts": [{"source": "../worker", "target": "/theirs"}]}})
    project.write("worker/murmur.yaml", PLAIN)
    os.mkfifo(project.folder / "worker/.env")
    write_rig(project, {name: scripted("done", manifest=name) for name in ("lead", "worker")}, case())
    assert "worker/.env to the capsule" in rig_test(project, status=1).stderr


STUB = "members:\n  a: {stub: hi}\n"
CASE = STUB + "cases:\n  - name: x\n    message: y\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "rig.yaml:1: members: is required"),
        (STUB, "rig.yaml has no cases"),
        ("name: a\nversion: 1.0.0", "rig.yaml is a capsule's manifest, not a rig"),
        (CASE + "    expect: {tasks: {a: [rejected]}}", "rig.yaml:6: cases[0].expect.tasks.a[0]: "),
        ("members:\n  a: {calls: a}", "rig.yaml:2: members.a: does not say what it is"),
        ("members:\n  a: {stub: hi, url: 'x:1'}", "rig.yaml:2: members.a.stub: cannot be combined with url"),
        ("members:\n  a b: {stub: hi}", "rig.yaml:2: members.a b: is not a member's name"),
        ("members:\n  a: {stub: []}", "rig.yaml:2: members.a.stub: is empty"),
        ("members:\n  a: absent.yaml", "rig.yaml:2: members.a.manifest: cannot read absent.yaml"),
        ("members:\n  a:\n    command: x\n    calls: [b]", "rig.yaml:4: members.a.calls[0]: b is not a member"),
        (CASE + "    expect: {anwser: hi}", "rig.yaml:6: cases[0].expect.anwser: unknown key\n  hint: did you mean"),
        (CASE + "    expect: {calls: a}", "rig.yaml:6: cases[0].expect.calls[0]: 'a' is not two names"),
        (CASE + "    expect: {tools: {b: []}}", "rig.yaml:6: cases[0].expect.tools.b: b is not a member"),
        (CASE + "    expect: {answer: {matches: (}}", "answer.matches: is not a regular expression"),
        (CASE + "    expect:\n      denials:", "rig.yaml:7: cases[0].expect.denials: has no value"),
        (CASE + "    given: {a: slow}", "rig.yaml:6: cases[0].given.a: does not say how slow"),
        (CASE + "    given: {a: {replies: hi}}", "given.a: is not a capsule"),
        (CASE + "  - {name: X!, message: y}", "rig.yaml:6: cases[1].name: is too like"),
        (STUB + "cases: {name: x, message: y, expect: {anwser: hi}}", "anwser: unknown key"),
    ],
)
def test_a_mistake_in_a_rig_is_named_with_its_line_and_a_fix(project, text, said):
    project.write("rig.yaml", text)
    errors = rig_test(project, status=1).stderr
    assert said in errors
    assert "hint:" in errors
