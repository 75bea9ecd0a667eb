"""Tasks from their arrival to their end, through the bare requests that a shell script sends."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from murmur.agent.conversation.threads import MAX_BYTES, Threads
from murmur.drivers.messages import Message, Text
from murmur.tasks.task import Task
from tests.a2a.capsules import ASKS, HELD, answer_of, ask, message, note_of, request
from tests.support.project import bash, eventually

TRACE, SPAN = "ab" * 16, "cd" * 8


@pytest.mark.parametrize("propagation", ["task", "w3c"])
def test_a_bare_message_returns_at_once_and_is_linked_to_its_caller(capsule, propagation):
    worker = capsule(["pong"], observability={"propagation": propagation})
    worker.http.headers["traceparent"] = f"00-{TRACE}-{SPAN}-01"
    task = worker.send(messageId="msg-001", contextId="ctx-001")
    assert (task["contextId"], task["status"]["state"]) == ("ctx-001", "submitted")
    assert answer_of(worker.until(task, "completed")) == "pong"
    assert worker.call("tasks/get")["result"]["id"] == task["id"]
    assert worker.send(messageId="msg-001") == worker.get(task)
    start = worker.session.event("task_start")
    assert (start["source"], start["parent_trace_id"], start["parent_span_id"]) == ("a2a", TRACE, SPAN)
    assert (start["trace_id"] == TRACE) == (propagation == "w3c")
    assert worker.session.event("a2a_task_received")["message_id"] == "msg-001"

    worker.http.headers["traceparent"] = f"00-{'0' * 32}-{SPAN}-01"
    worker.send(blocking=True)
    assert worker.session.events("task_start")[1]["parent_span_id"] is None
    assert worker.stop() == 0


def test_a_bare_stream_has_murmurs_named_events(capsule):
    worker = capsule(["one\u2028line"])
    for call in (request("message/stream", message=message()), request("stream/watch")):
        *_, name, data, _ = worker.http.post(worker.url, json=call).text.splitlines()
        last = json.loads(data.removeprefix("data: "))
        assert (name, last["final"], last["status"]["response"]) == ("event: status", True, "one\u2028line")


def test_a_full_queue_rejects_and_every_accepted_task_ends_in_the_trace(capsule):
    worker = capsule([HELD, "done"], lifecycle={"queue_depth": 2})
    first, dropped, third = worker.send(), worker.send(), worker.send()
    assert note_of(worker.send(messageId="again")) == "the queue is full"
    assert worker.call("tasks/cancel", id=dropped["id"])["result"]["status"]["state"] == "canceled"
    last = worker.send(messageId="again")
    worker.release()
    worker.until(third, "working")
    with (
        ThreadPoolExecutor() as pool,
        worker.http.stream("POST", worker.url, json=request("tasks/resubscribe", id=last["id"])) as stream,
    ):
        stopping = pool.submit(worker.stop)
        assert "the capsule was stopped" in stream.read().decode()
    assert stopping.result() == 0
    ends = [(end["task_id"], end["exit_status"]) for end in worker.session.events("task_end")]
    assert ends == [(first["id"], "ok"), *((task["id"], "canceled") for task in (dropped, third, last))]


def test_a_single_capsule_takes_one_task_and_waits_for_its_answer_to_be_fetched(capsule, project):
    worker = capsule([HELD, "done"], lifecycle=None)
    task = worker.send()
    assert worker.send()["status"]["state"] == "rejected"
    worker.release()
    eventually(lambda: worker.session.events("session_end"))
    assert answer_of(worker.get(task)) == "done"
    assert worker.process.wait(30) == 0
    assert list((project.home / ".murmur/running").iterdir()) == []


def test_a_capsule_that_accepts_nothing_says_so(capsule):
    worker = capsule([HELD, "done"], "--task", "Go.", lifecycle={"task_acceptance": "none"})
    assert worker.call("message/send", message=message())["error"]["code"] == -32601


def test_cancel_kills_the_command_and_the_capsule_goes_on(capsule):
    survives = "sleep 0.5; kill -0 $(cat pid) && echo alive || echo gone"
    worker = capsule([bash("sleep 100 & echo $! > pid; touch started; wait"), bash(survives), "done"])
    task = worker.send()
    worker.await_held()
    assert worker.call("tasks/cancel", id=task["id"])["result"]["status"]["state"] == "canceled"
    assert worker.call("tasks/cancel", id=task["id"])["error"]["code"] == -32002
    assert answer_of(worker.send(blocking=True)) == "done"
    assert (worker.session.exit_codes, worker.session.stdouts[1]) == ([137, 0], "gone")


@pytest.mark.parametrize(("conversation", "lengths"), [("threaded", [1, 1, 3]), ("stateless", [1, 1, 1])])
def test_only_a_threaded_capsule_remembers_a_context(capsule, conversation, lengths):
    worker = capsule(lifecycle={"conversation": conversation})
    tasks = [worker.send(contextId=name, blocking=True) for name in "aba"]
    assert [len(turn["message_ids"]) for turn in worker.session.events("inference")] == lengths
    assert (worker.session.folder / f"out/result_{tasks[0]['id']}.txt").exists() == (conversation == "threaded")


def test_the_context_that_rested_longest_is_forgotten_first():
    notices, (a, b, c) = [], (Task("", context_id=name) for name in "abc")
    conversations = Threads(notices.append)
    for task in (a, b, a, c):
        conversations.keep(task, [Message("user", (Text("x" * (MAX_BYTES // 3)),))])
    assert [len(conversations.recall(task)) for task in (a, b, c)] == [1, 0, 1]
    assert len(notices) == 1


def test_a_question_waits_for_a_reply_and_fails_only_its_task_without_one(capsule):
    worker = capsule([ask("Which?"), "done"], artifacts=ASKS, lifecycle={"input_timeout_secs": 3})
    task = worker.send(blocking=True)
    assert (task["status"]["state"], task["artifacts"][0]["name"]) == ("input-required", "prompt")
    assert answer_of(task) == note_of(task) == "Which?"
    other = worker.send(contextId="another")
    assert other["id"] != task["id"]
    assert worker.send("Blue.", blocking=True)["id"] == task["id"]
    assert worker.session.outputs[0] == "Blue."
    assert "no reply within 3 s" in note_of(worker.until(other, "failed"))
    assert answer_of(worker.send(blocking=True)) == "done"


def test_a_thousand_tasks_from_twenty_clients_each_end_once_in_flat_memory(capsule):
    worker = capsule(["x" * 20_000], lifecycle={"queue_depth": 20}, trace={"capture": "meta"})

    def run(count):
        with ThreadPoolExecutor(20) as pool:
            return list(pool.map(lambda _: worker.send("y" * 20_000, blocking=True)["id"], range(count)))

    def resident_bytes():
        return int(Path(f"/proc/{worker.process.pid}/statm").read_text().split()[1]) * 4096

    ids = run(200)
    before = resident_bytes()
    ids += run(800)
    assert resident_bytes() - before < 4 << 20  # the texts alone are 32 MB
    assert answer_of(worker.get({"id": ids[0]})) == "x" * 20_000
    assert worker.stop() == 0
    ends = worker.session.events("task_end")
    assert sorted(end["task_id"] for end in ends) == sorted(set(ids))
    assert [end["exit_status"] for end in ends] == ["ok"] * 1000
    assert len({start["trace_id"] for start in worker.session.events("task_start")}) == 1000
