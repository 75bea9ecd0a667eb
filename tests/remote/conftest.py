"""What only a sandbox on a server does. What it shares with a local one is in tests/api."""

from contextlib import ExitStack, contextmanager

import pytest

from murmur import MurError, Sandbox
from tests.support.servers import Web, plain_client


@pytest.fixture
def open_box(in_project, sandbox_server):
    """Starts sandboxes that end with the test."""

    def start(template="plain", caller="ada", **arguments):
        return held.enter_context(Sandbox(**sandbox_server.arguments(template, caller) | arguments))

    with ExitStack() as held:
        yield start


@pytest.fixture
def http(sandbox_server):
    """Gives a plain HTTP client for a caller."""

    def client(caller="ada"):
        headers = {"Authorization": f"Bearer {sandbox_server.arguments(caller=caller)['token']}"}
        url = f"{sandbox_server.url}/sandboxes"
        return held.enter_context(plain_client(base_url=url, headers=headers))

    with ExitStack() as held:
        yield client


def attach(server, session_id, caller="ada"):
    return Sandbox(url=server.url, token=server.arguments(caller=caller)["token"], attach=session_id)


@contextmanager
def refused(code, words):
    with pytest.raises(MurError, match=words) as raised:
        yield
    assert raised.value.code == code


def proxy(target, change=lambda request, body, answer: answer, path_of=str):
    """Passes each request on to `target()`. `change` gives the body of the answer, or None to hang up."""

    class Proxy(Web):
        def do_GET(self):
            body = self.read_body()
            headers = {name: self.headers[name] for name in ("Authorization", "Content-Type") if name in self.headers}
            answer = onward.request(self.command, target() + path_of(self.path), content=body, headers=headers)
            if (content := change(f"{self.command} {self.path}", body, answer.content)) is None:
                self.close_connection = True
                return
            self.answer(answer.status_code, content, **{"Murmur_End": "true"} if "murmur-end" in answer.headers else {})

        do_POST = do_PUT = do_DELETE = do_GET

    onward = plain_client()
    return Proxy
