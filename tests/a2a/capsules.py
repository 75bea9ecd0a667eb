"""A running capsule, called as a shell script would call it."""

import json
import uuid

from tests.support.project import bash, eventually
from tests.support.servers import plain_client

SLEEPS = {"lifecycle": {"task_acceptance": "queue", "after_task": "sleep"}}
ASKS = [
    {"name": "murmur-driver-script", "version": "1.0.0", "runtime": "driver"},
    {"name": "murmur-tool-request-input", "version": "1.0.0"},
]
HELD = bash("touch started; until [ -e go ]; do sleep 0.1; done; rm go started")


def ask(prompt):
    return {"tool_calls": [{"name": "murmur-tool-request-input", "input": {"prompt": prompt}}]}


def delegate(*peers, text="Help."):
    return {"tool_calls": [{"name": "send_message", "input": {"peer": peer, "text": text}} for peer in peers]}


def peers(**urls):
    return {"network": {"peers": urls}}


def message(text="Go.", **fields):
    return {"messageId": uuid.uuid4().hex, "role": "user", "parts": [{"text": text}], **fields}


def request(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def answer_of(task):
    return task["artifacts"][0]["parts"][0]["text"]


def note_of(task):
    return task["status"]["message"]["parts"][0]["text"]


class Running:
    def __init__(self, process, session, address):
        self.process, self.session, self.address = process, session, address
        self.url = f"http://{address}"
        self.http = plain_client()

    def call(self, method, **params):
        response = self.http.post(self.url, json=request(method, **params))
        assert response.status_code == 200, response.text
        return json.loads(response.text.removeprefix("data: "))  # a failed resubscription is a stream of one event

    def send(self, text="Go.", *, blocking=None, **fields):
        wishes = {"configuration": {"blocking": True}} if blocking else {}
        return self.call("message/send", message=message(text, **fields), **wishes)["result"]

    def get(self, task):
        return self.call("tasks/get", id=task["id"])["result"]

    def until(self, task, state):
        return eventually(lambda: (now := self.get(task))["status"]["state"] == state and now)

    def await_held(self):
        eventually((self.session.folder / "started").exists)

    def release(self):
        self.await_held()
        (self.session.folder / "go").touch()

    def stop(self):
        self.process.terminate()
        _, errors = self.process.communicate(timeout=30)
        assert "Traceback" not in errors, errors
        return self.process.returncode
