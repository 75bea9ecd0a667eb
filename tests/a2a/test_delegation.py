"""Capsules that call capsules."""

import json

from tests.a2a.capsules import ASKS, HELD, answer_of, ask, delegate, peers
from tests.support.project import eventually
from tests.support.servers import Web, free_port


def test_each_call_of_a_chain_is_a_child_of_the_one_before(capsule):
    c = capsule(["from c"])
    b = capsule([delegate("c"), "from b"], capabilities=peers(c=c.address))
    a = capsule([delegate("b"), "from a"], capabilities=peers(b=b.url))
    assert answer_of(a.send(blocking=True)) == "from a"
    assert (a.session.outputs, b.session.outputs) == (["from b"], ["from c"])
    for caller, called in ((a, b), (b, c)):
        above, below = caller.session.event("task_start"), called.session.event("task_start")
        assert (below["parent_trace_id"], below["parent_span_id"]) == (above["trace_id"], above["span_id"])
        sent = caller.session.event("a2a_send")
        assert (sent["task_id"], sent["context_id"]) == (below["task_id"], below["context_id"])


def test_calls_in_one_reply_run_at_once_and_a_cancel_reaches_the_peers(capsule):
    b, c = capsule([HELD, "b"]), capsule([HELD, "c"])
    a = capsule([delegate("b", "c"), "done"], capabilities=peers(b=b.address, c=c.address))
    task = a.send()
    b.await_held()
    c.release()
    assert eventually(lambda: a.session.outputs) == ["c"]
    assert a.call("tasks/cancel", id=task["id"])["result"]["status"]["state"] == "canceled"
    assert eventually(lambda: b.session.events("task_end"))[0]["exit_status"] == "canceled"
    assert [call["status"] for call in a.session.events("tool_call")] == ["ok", "error"]


def test_a_cycle_is_an_error(capsule):
    port = free_port()
    b = capsule([delegate("a"), "from b"], capabilities=peers(a=f"localhost:{port}"))
    a = capsule([delegate("b"), "from a"], capabilities=peers(b=b.address), network={"internal_port": port})
    assert answer_of(a.send(blocking=True)) == "from a"
    assert "rejected: the calls form a cycle" in b.session.outputs[0]


def test_a_peer_that_is_slow_dead_or_no_agent_is_a_failed_call(capsule, serve):
    slow = capsule([HELD, "late"])
    slow.call("tasks/list")
    known = peers(slow=slow.address, dead=f"localhost:{free_port()}", web=f"localhost:{serve().port}")
    replies = [*map(delegate, ["dead", "web", "stranger", "slow"]), "done"]
    a = capsule(replies, capabilities=known, lifecycle={"delegation_deadline_secs": 3})
    assert answer_of(a.send(blocking=True)) == "done"
    expected = ["cannot reach", "not in A2A", "no peer named stranger", "did not answer within 3 s"]
    for call, words in zip(a.session.events("tool_call"), expected, strict=True):
        assert (words in call["output"], call["status"]) == (True, "error"), call
    assert eventually(lambda: slow.session.events("task_end"))[0]["exit_status"] == "canceled"


def test_a_peers_question_is_answered_by_the_next_message_or_else_canceled(capsule):
    b = capsule([ask("Which?"), "thanks"], artifacts=ASKS)
    replies = [delegate("b"), delegate("b", text="Blue."), delegate("b"), "done"]
    a = capsule(replies, capabilities=peers(b=b.address))
    a.send(blocking=True)
    assert [output.splitlines()[0] for output in a.session.outputs] == ["b asks: Which?", "thanks", "b asks: Which?"]
    eventually(lambda: len(b.session.events("task_end")) == 2)
    assert b.session.outputs[0] == "Blue."
    assert [end["exit_status"] for end in b.session.events("task_end")] == ["ok", "canceled"]


def test_a_call_that_is_queued_behind_a_question_does_not_keep_the_model_from_replying(capsule):
    b = capsule([ask("Which?"), "thanks"], artifacts=ASKS)
    replies = [delegate("b", "b"), delegate("b", text="Blue."), "done"]
    a = capsule(replies, capabilities=peers(b=b.address), lifecycle={"delegation_deadline_secs": 30})
    assert answer_of(a.send(blocking=True)) == "done"
    question, queued, answer = a.session.outputs
    assert ("b asks: Which?" in question, "queued behind a question" in queued, answer) == (True, True, "thanks")
    eventually(lambda: len(b.session.events("task_end")) == 2)
    assert [end["exit_status"] for end in b.session.events("task_end")] == ["ok", "canceled"]


def test_a_question_whose_reply_does_not_get_through_is_canceled(capsule, serve):
    class Deaf(Web):
        def do_POST(self):
            self.server.requests.append(json.loads(self.read_body())["method"])
            if len(self.server.requests) == 2:
                self.answer(body=b"try later")
            else:
                self.answer(body=json.dumps({"result": {"id": "t", "status": {"state": "input-required"}}}).encode())

        def do_GET(self):
            self.answer(body=b"{}")

    deaf = serve(Deaf)
    a = capsule([delegate("b"), delegate("b"), "done"], capabilities=peers(b=f"localhost:{deaf.port}"))
    a.send(blocking=True)
    assert deaf.requests == ["message/send", "message/send", "tasks/cancel"]


def test_a_peer_gets_its_own_token_and_no_other_secret_wherever_its_card_points(capsule, serve):
    elsewhere = serve()

    class Echo(Web):
        def do_GET(self):
            self.answer(body=json.dumps({"url": f"http://localhost:{elsewhere.port}/rpc"}).encode())

        def do_POST(self):
            self.server.requests.append((self.path, self.headers["authorization"], self.read_body().decode()))
            said = {"kind": "message", "parts": [{"kind": "text", "text": str(self.headers["authorization"])}]}
            self.answer(body=json.dumps({"jsonrpc": "2.0", "id": 1, "result": said}).encode())

    echo = serve(Echo)
    known = peers(locked={"url": f"localhost:{echo.port}", "token": "${THEIRS}"}, open=f"localhost:{echo.port}")
    replies = [delegate("locked", text="I have our-own-token"), delegate("open"), "done"]
    a = capsule(replies, capabilities=known, env={"MURMUR_A2A_TOKEN": "our-own-token", "THEIRS": "their-token"})
    a.http.headers["authorization"] = "Bearer our-own-token"
    a.send(blocking=True)
    assert [each[:2] for each in echo.requests] == [("/rpc", "Bearer their-token"), ("/rpc", None)]
    assert "our-own-token" not in str(echo.requests)
    assert (a.session.outputs[0], elsewhere.connections) == ("Bearer [redacted]", 0)


def test_a_bad_peer_url_is_refused_at_launch(project):
    project.scripted(capabilities=peers(worker="ftp://localhost"))
    done = project.mur("run", "--task", "Go.")
    assert done.returncode == 1
    assert "capabilities.network.peers.worker: is not host:port" in done.stderr
