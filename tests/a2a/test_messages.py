"""A task's history, and the messages that are added to a task."""

import pytest

from tests.a2a.capsules import ASKS, HELD, SLEEPS, Running, answer_of, ask, message, note_of
from tests.support.project import eventually
from tests.support.providers import Anthropic, OpenAi
from tests.support.providers.replies import Answer


def history_of(task):
    return [(each["role"], each["parts"][0]["text"]) for each in task.get("history", [])]


def test_a_history_has_the_messages_and_the_questions_and_is_cut_to_the_length_asked_for(capsule):
    worker = capsule([ask("Which?"), "done", "done"], artifacts=ASKS)
    worker.send("Paint.", blocking=True, messageId="first")
    task = worker.send("Blue.", blocking=True)
    whole = [("user", "Paint."), ("agent", "Which?"), ("user", "Blue.")]
    assert history_of(task) == whole
    assert task["history"][0].items() >= {"kind": "message", "messageId": "first", "taskId": task["id"]}.items()
    for length, expected in [(None, whole), (0, []), (2, whole[1:]), (9, whole)]:
        assert history_of(worker.call("tasks/get", id=task["id"], historyLength=length)["result"]) == expected
    assert history_of(worker.call("GetTask", id=task["id"], historyLength=1)["result"]) == [("ROLE_USER", "Blue.")]
    assert history_of(worker.call("tasks/list")["result"]["tasks"][0]) == []
    assert history_of(worker.call("tasks/list", historyLength=1)["result"]["tasks"][0]) == whole[2:]
    sent = worker.call("SendMessage", message=message(), configuration={"historyLength": 0})
    assert "history" not in sent["result"]["task"]


def test_a_question_is_not_taken_for_an_empty_answer(capsule, project):
    worker = capsule([ask("Which?"), ""], artifacts=ASKS)
    worker.send(blocking=True)
    sent = project.mur("send", worker.url, "Blue.")
    assert (sent.returncode, sent.stdout.strip()) == (0, "")


@pytest.mark.parametrize("provider", [Anthropic, OpenAi])
def test_the_model_reads_a_message_to_a_working_task_at_its_next_turn(project, provider):
    with provider([HELD, "done"]) as model:
        project.write("murmur.yaml", model.manifest(**SLEEPS))
        worker = Running(*project.start_session())
        task = worker.send()
        worker.await_held()
        added = [worker.send(f"Use {model.key} too.", taskId=task["id"], messageId="again") for _ in range(2)]
        assert {(each["id"], each["status"]["state"]) for each in added} == {(task["id"], "working")}
        worker.release()
        ended = worker.until(task, "completed")
    assert (len(ended["history"]), model.refusals) == (2, [])
    assert str(model.requests[1].body).count(" too.") == 1
    assert model.key not in str([ended, model.requests[1].body])
    assert worker.call("message/send", message=message(taskId=task["id"]))["error"]["code"] == -32004


def test_a_message_that_comes_while_the_model_answers_is_answered_too(project):
    def held(events):
        eventually((project.folder / "go").exists)
        return events

    with OpenAi([Answer("early", edit=held), "late"]) as model:
        project.write("murmur.yaml", model.manifest(**SLEEPS))
        worker = Running(*project.start_session())
        task = worker.send()
        eventually(lambda: model.requests)
        worker.send("And this.", taskId=task["id"])
        project.write("go", "")
        assert answer_of(worker.until(task, "completed")) == "late"
    assert "And this." in str(model.requests[1].body["messages"][-1])


def test_a_task_takes_only_so_many_messages_and_tells_of_those_that_it_never_read(capsule):
    worker = capsule([HELD])
    task = worker.send()
    worker.await_held()

    def add(**ids):
        return worker.call("message/send", message=message(taskId=task["id"], **ids)).get("error", {}).get("code")

    assert add(contextId="another") == -32602
    assert [add() for _ in range(17)] == [None] * 16 + [-32004]
    assert "before it had read 16 of its messages" in note_of(worker.call("tasks/cancel", id=task["id"])["result"])
