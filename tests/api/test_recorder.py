"""What the recorder does for every kind of event, also one that is yet to be written."""

import json
from contextlib import closing
from typing import Any

import pytest

from murmur.secrets import Secrets
from murmur.trace import events
from murmur.trace.recorder import ExitStatus, Recorder
from murmur.trace.writer import TraceWriter

SECRET = "a-made-up-token"


class Unforeseen(events.TurnEvent):
    event_type = "unforeseen"

    text: str = ""
    names: tuple[str, ...] = ()
    detail: Any = None


@pytest.fixture
def recorder(tmp_path):
    with closing(TraceWriter(tmp_path, "ses_1")) as writer:
        recorder = Recorder(writer, "meta", Secrets([SECRET], ["1234"]))
        recorder.start_session(events.SessionStart())
        yield recorder


def written(folder):
    return [json.loads(line) for line in (folder / "trace.jsonl").read_text().splitlines()]


def test_a_secret_is_masked_in_a_new_kind_of_event_but_not_in_an_id(recorder, tmp_path):
    task = recorder.start_task(events.TaskStart(task_id="tsk_1234"))
    task.record(Unforeseen(text=f"a {SECRET} 1234", names=(SECRET,), detail={SECRET: [{"deep": SECRET}, 1234]}))
    expected = {
        "task_id": "tsk_1234",
        "text": "a [redacted] [redacted]",
        "names": ["[redacted]"],
        "detail": {"[redacted]": [{"deep": "[redacted]"}, 1234]},
    }
    assert written(tmp_path)[-1].items() >= expected.items()


def test_turns_that_overlap_keep_their_own_events_and_totals(recorder, tmp_path):
    tasks = [recorder.start_task(events.TaskStart(task_id=name)) for name in "ab"]
    turns = [task.within(task.record(events.Inference(turn=7, input_tokens=5))) for task in tasks]
    for turn in (*turns, turns[0]):
        turn.record(events.Shell())
    for task in tasks:
        task.end(ExitStatus("ok"))
    recorder.end_session(ExitStatus("ok"))
    *_, first, second, third, end_of_a, end_of_b, end = written(tmp_path)
    places = [(each["parent_id"], each["task_id"], each["turn"]) for each in (first, second, third)]
    assert places == [(turns[0].event_id, "a", 7), (turns[1].event_id, "b", 7), (turns[0].event_id, "a", 7)]
    assert [end_of_a["shell_calls"], end_of_b["shell_calls"], end["total_shell_calls"]] == [2, 1, 3]
    assert [end_of_a["input_tokens"], end["total_input_tokens"]] == [5, 10]
