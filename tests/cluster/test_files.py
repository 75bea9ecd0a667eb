"""A served capsule's files, when they have to cross the channel to a Pod and back."""

import pytest

from tests.a2a.capsules import note_of
from tests.serve.served import Served, attached, files_of, state_of
from tests.support.project import bash

pytestmark = pytest.mark.cluster


@pytest.fixture
def converse(project):
    """Gives one context a task for each pair of a command and its files. Returns the tasks, and their session."""
    project.use_engine("kubernetes")

    def converse(*steps, **manifest):
        project.scripted([reply for command, _ in steps for reply in (bash(command), "done")], **manifest)
        served = Served(project, ["."])
        try:
            messages = ([{"text": "Go."}, *(attached(*file) for file in files.items())] for _, files in steps)
            tasks = [served.caller().send(blocking=True, contextId="one", parts=parts) for parts in messages]
        finally:
            served.stop()
        assert {state_of(task) for task in tasks} == {"completed"}
        return tasks, served.session_of(tasks[0])

    return converse


def test_files_arrive_whatever_is_in_their_way_or_the_caller_is_told(converse):
    tasks, session = converse(
        ("touch in", {}),
        ("cat in/a; mkdir in/b", {"a": b"1"}),
        ("cat in/b in/c; chmod 500 in", {"b": b"2", "c": b"3"}),
        ("head -c 3 task.md", {"d": b"4"}),
    )
    assert session.stdouts == ["", "1", "23", "Go."]
    assert note_of(tasks[3]) == "cannot write /workspace/in/d in the sandbox"


def test_a_file_arrives_in_a_narrow_scope_and_the_caller_hears_of_no_trouble(converse):
    (task,), session = converse(("cat in/a", {"a": b"1"}), capabilities={"filesystem": {"scope": "src"}})
    assert (session.stdouts, "message" in task["status"]) == (["1"], False)


def test_a_file_that_cannot_come_back_costs_no_other_and_is_named(converse):
    (odd, large, tidy), session = converse(
        (f"cd out; echo 1 > a; touch $'b\\nb' {'c' * 250}; echo 2 > d; ln -s d link", {}),
        ("cd out; rm c* link; truncate -s 65M huge", {}),
        ("cd out; rm a huge", {}),
    )
    assert files_of(odd) == {"a": b"1\n", "b%0Ab": b"", "c" * 250: b"", "d": b"2\n"}
    assert note_of(odd) == "left behind, since it is not a regular file that can be read: out/link"
    assert note_of(large) == "left behind, since out/ is over 64 MiB: out/huge"
    assert "message" not in tidy["status"]
    assert not (session.folder / "out/a").exists()


def test_the_files_of_earlier_tasks_do_not_crowd_out_a_new_one(converse):
    (_, last), _ = converse(("touch out/{1000..2100}", {}), ("echo new > out/z", {}))
    assert files_of(last)["z"] == b"new\n"
    assert "more than 1,000 files" in note_of(last)
