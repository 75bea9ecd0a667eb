"""Every request repeats the messages before it. The record must not work through them again."""

import hashlib
import json
from contextlib import closing

from murmur.agent.turn_recorder import TurnRecorder
from murmur.drivers.messages import Body, Message, PromptPrefix, Text, Usage, make_reply
from murmur.secrets import Secrets
from murmur.trace import encoding, writer
from murmur.trace.events import SessionStart, TaskStart
from murmur.trace.recorder import Recorder


def test_a_late_turn_costs_what_an_early_one_does_and_each_lists_its_whole_request(tmp_path, monkeypatch):
    hashes, encoded, sha, encode = [], [], Body.sha.func, encoding.compact_json
    monkeypatch.setattr(Body, "sha", property(lambda body: hashes.append(body) or sha(body)))
    monkeypatch.setattr(encoding, "compact_json", lambda value: encoded.append(encode(value)) or encoded[-1])
    sent = [Message("user", (Text(f"{number:03}"),), id=f'"é{number:03}') for number in range(100)]
    growing = [sent[:count] for count in range(1, 101)]
    requests = [*growing, sent, [sent[0], *sent[2:], sent[1]], sent[:3], [], sent[5:7]]  # as compaction may leave
    costs = []
    with closing(writer.TraceWriter(tmp_path, "ses_1")) as trace:
        recorder = Recorder(trace, "content", Secrets())
        recorder.start_session(SessionStart())
        turns = TurnRecorder(recorder.start_task(TaskStart()), None)
        for request in requests:
            del hashes[:], encoded[:]
            turns.record(PromptPrefix("Be brief."), request, make_reply([Text("ok")], Usage()), 0)
            costs.append((len(hashes), sum(map(len, encoded))))
    assert costs[99][0] == costs[10][0]
    assert costs[99][1] <= costs[10][1] + 1  # a digit of the token count
    turns = [json.loads(line) for line in (tmp_path / "trace.jsonl").read_text().splitlines()[2:]]
    for turn, request in zip(turns, requests, strict=True):
        bodies = [message.body.data for message in request]
        assert turn["message_ids"] == [message.id for message in request]
        assert turn["message_shas"] == [hashlib.sha256(body).hexdigest() for body in bodies]
        assert [(tmp_path / "blobs" / name).read_bytes() for name in turn["message_shas"]] == bodies
        assert turn["input_tokens"] == -(-len(b"".join([b"Be brief.", b"[]", *bodies])) // 4)
