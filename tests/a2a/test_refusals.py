"""Requests that are turned away, after which the capsule goes on."""

import asyncio
import json
import socket

import httpx

from murmur.a2a.listener import open_port
from murmur.manifest.capsule import load_capsule
from murmur.session.launch import LaunchOptions
from murmur.session.standalone import PortOptions, launch_standalone
from tests.a2a.capsules import HELD, SLEEPS, answer_of, delegate, message, request
from tests.support.project import Project, bash

JSON = {"content-type": "application/json"}
TOKEN = "a-token-for-this-test"

BAD_PARTS = [
    {"kind": "video", "text": "Go."},
    {"type": "video", "text": "Go."},
    {"kind": "data", "text": "Go."},
    {"text": "Go.", "data": {}},
    {"video": "Go."},
]
MISTAKES = [
    (b"{", -32700),
    (b"", -32700),
    (b"\xff", -32700),
    (b"[" * 100_000, -32700),
    (request("message/send", message=message("\ud800")), -32700),
    ([], -32600),
    ({"id": 1, "method": "tasks/get"}, -32600),
    (request("tasks/get") | {"id": {}}, -32600),
    (request("nothing"), -32601),
    (request("message/send"), -32602),
    (request("message/send") | {"params": []}, -32602),
    (request("message/send", message=message(" ")), -32602),
    (request("message/send", message=message(5)), -32602),
    (request("message/stream", message=message(parts=[])), -32602),
    (request("SendMessage", message=message(role="ROLE_AGENT")), -32602),
    (request("GetTask"), -32602),
    (request("ListTasks", pageSize=0), -32602),
    (request("ListTasks", pageToken="x"), -32602),
    (request("ListTasks", status="odd"), -32602),
    *((request("GetTask", id="absent", historyLength=bad), -32602) for bad in (-1, 1.5, True, "all", 1 << 31)),
    (request("tasks/get", historyLength=-1), -32602),
    (request("ListTasks", historyLength=-1), -32602),
    (request("SendMessage", message=message(), configuration={"historyLength": -1}), -32602),
    *((request("message/send", message=message(parts=[{"text": "Go."}, part])), -32602) for part in BAD_PARTS),
    (request("tasks/get", id="absent"), -32001),
    (request("message/send", message=message(taskId="absent")), -32001),
    (request("tasks/pushNotificationConfig/set"), -32003),
    (request("message/send", message=message(parts=[{"kind": "file", "file": {"bytes": ""}}])), -32005),
]


def test_each_mistake_gets_its_error(capsule):
    worker = capsule()
    for body, code in MISTAKES:
        content = body if isinstance(body, bytes) else json.dumps(body)
        response = worker.http.post(worker.url, content=content, headers=JSON)
        assert (response.status_code, response.json()["error"]["code"]) == (200, code), content[:200]
    send = request("message/send", message=message())
    assert worker.http.post(worker.url, json=send, headers={"a2a-version": "2.0"}).json()["error"]["code"] == -32009
    assert worker.http.post(worker.url, content=b" " * (5 << 20), headers=JSON).status_code == 413
    for headers, status in [
        ({"origin": "http://page.test"}, 403),
        ({"host": "page.test"}, 403),
        ({"content-type": "text/plain"}, 415),
    ]:
        assert worker.http.post(worker.url, json=send, headers=headers).status_code == status
    assert answer_of(worker.send(blocking=True)) == "done"
    assert len(worker.session.events("task_start")) == 1
    assert worker.stop() == 0


def test_a_resubscription_that_fails_answers_as_a_stream(capsule):
    worker = capsule()
    ended = worker.send(blocking=True)["id"]
    for body, code in [
        (request("tasks/resubscribe", id="absent"), -32001),
        (request("tasks/resubscribe"), -32602),
        (request("SubscribeToTask", id="absent"), -32001),
        (request("SubscribeToTask", id=ended), -32004),
    ]:
        response = worker.http.post(worker.url, json=body)
        event = json.loads(response.text.removeprefix("data: "))
        assert (response.headers["content-type"], event["id"], event["error"]["code"]) == ("text/event-stream", 1, code)


def test_http_2_has_the_same_checks(capsule):
    worker = capsule()

    def post(**headers):
        with httpx.Client(http1=False, http2=True, trust_env=False) as client:
            response = client.post(worker.url, json=request("tasks/get", id="absent"), headers=headers)
        return response.http_version, response.status_code

    assert post() == ("HTTP/2", 200)
    assert post(origin="http://page.test") == post(host="page.test") == ("HTTP/2", 403)


def test_a_client_that_stalls_is_dropped_and_one_that_leaves_loses_nothing(capsule):
    worker = capsule([HELD, "done"])
    head = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    port = int(worker.address.rpartition(":")[2])
    in_head, in_body = (socket.create_connection(("127.0.0.1", port), 60) for _ in range(2))
    with in_head, in_body:
        in_head.sendall(head)
        in_body.sendall(head + b"Content-Length: 10\r\n\r\n{")
        with worker.http.stream("POST", worker.url, json=request("SendStreamingMessage", message=message())) as stream:
            task = json.loads(next(stream.iter_lines()).removeprefix("data: "))["result"]["task"]
        worker.release()
        assert answer_of(worker.until(task, "completed")) == "done"
        assert in_body.recv(100).startswith(b"HTTP/1.1 408")
        assert in_head.recv(100) == b""
    assert worker.stop() == 0


def test_any_address_but_loopback_needs_a_token(project):
    project.scripted()
    done = project.mur("run", "--bind", "0.0.0.0")
    assert (done.returncode, done.stdout, project.sessions()) == (1, "", [])
    assert "error[E-A2A-001]" in done.stderr
    assert "MURMUR_A2A_TOKEN" in done.stderr


def test_a_token_is_required_once_it_is_set_and_commands_never_see_it(capsule):
    shell = {"shell": {"allow": ["bash"], "baseline_env": ["MURMUR_A2A_TOKEN"]}}
    worker = capsule([bash("echo [$MURMUR_A2A_TOKEN]"), "done"], env={"MURMUR_A2A_TOKEN": TOKEN}, capabilities=shell)
    for headers in ({}, {"authorization": "Bearer wrong"}, {"authorization": f"Basic {TOKEN}"}):
        assert worker.http.post(worker.url, json=request("tasks/get"), headers=headers).status_code == 401
    card = worker.http.get(f"{worker.url}/.well-known/agent-card.json", headers={"host": "agent.test:81"}).json()
    assert (card["url"], card["security"]) == ("http://agent.test:81", [{"bearer": []}])
    worker.http.headers["authorization"] = f"Bearer {TOKEN}"
    assert answer_of(worker.send(blocking=True)) == "done"
    assert worker.session.stdouts == ["[]"]


def test_launches_in_one_process_take_their_ports_and_tokens_as_options(project, monkeypatch):
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    boss, worker = (Project(project.folder / name, project.home) for name in ("boss", "worker"))
    worker.scripted(["pong"], **SLEEPS)

    def launched(member, port, task=None):
        return launch_standalone(load_capsule(member.folder, print), LaunchOptions(task), port, print)

    async def scenario():
        tokens = {"boss": TOKEN, "other": "another-token"}
        async with launched(worker, PortOptions(listening=open_port("127.0.0.1", 0), tokens=tokens)) as served:
            serving = asyncio.create_task(served.run())
            peers = {"worker": {"url": served.entry.url, "token": TOKEN}}
            boss.scripted([delegate("worker"), "done"], capabilities={"network": {"peers": peers}})
            async with launched(boss, PortOptions(), "Go.") as calling:
                await calling.run()
            async with httpx.AsyncClient(headers={"authorization": "Bearer another-token"}, trust_env=False) as other:
                get = request("tasks/get", id=boss.sessions()[0].event("a2a_send")["task_id"])
                seen = (await other.post(f"http://{served.entry.url}", json=get)).json()
            served.session.stop()
            await serving
            return seen

    assert asyncio.run(scenario())["error"]["code"] == -32001
    assert boss.sessions()[0].outputs == ["pong"]
    assert worker.sessions()[0].event("a2a_task_received")["caller"] == "boss"
