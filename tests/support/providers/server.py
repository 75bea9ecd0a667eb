"""The part that all providers share: the socket, the queue of replies, and the log of requests."""

import json
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from time import monotonic
from urllib.parse import parse_qsl, urlsplit

from tests.support.project import merged
from tests.support.providers.replies import Answer, Failure, Raw

KEY = "sk-test/4f9c1e7a0b5d8236"


@dataclass(frozen=True)
class Request:
    path: str
    query: dict
    headers: dict  # with names in lower case
    body: dict | None
    time: float
    client_port: int


class RefusedError(Exception):
    def __init__(self, message, status=400, kind=None):
        super().__init__(message)
        self.failure = Failure(status, message, kind)


def require(condition, message, status=400, kind=None):
    if not condition:
        raise RefusedError(message, status, kind)


def require_fields(value, place, required, optional=()):
    require(isinstance(value, dict), f"{place}: must be an object")
    for name in required:
        require(name in value, f"{place}.{name}: field required")
    for name in value:
        require(name in required or name in optional, f"{place}.{name}: extra inputs are not permitted")


def tokens_in(value):
    return len(json.dumps(value)) // 4


class Provider:
    """Listens on loopback inside a `with`. A subclass gives the API's routes, rules and formats."""

    driver: str
    models: tuple[str, ...]
    route: str
    prefixes = ("/v1",)

    def __init__(self, replies=(), *, key=KEY, models=None, tls=None, aside=None):
        """`aside` is given each request's body first. A reply that it returns is sent in place of the next in line."""
        self.replies = deque(replies)
        self.aside = aside
        self.key = key
        self.models = tuple(models or self.models)
        self.model = self.models[0]
        self.requests = []  # each request for a reply, refused or not
        self.refusals = []  # why, for each that broke one of the API's rules
        self.usages = []  # the counts of each answer
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def manifest(self, **extra):
        """A capsule with bash and full capture that calls this server. `extra` is laid over it."""
        inference = {"endpoint": self.url, "model": self.model, "api_key": self.key}
        base = {
            "name": "tester",
            "version": "1.0.0",
            "artifacts": [{"name": self.driver, "version": "1.0.0", "runtime": "driver"}],
            "inference": inference | {"driver": {"artifact": self.driver}},
            "capabilities": {"shell": {"allow": ["bash"]}},
            "trace": {"capture": "content"},
        }
        return merged(base, extra)

    def respond(self, method, request):
        with self._lock:
            if method == "POST":
                self.requests.append(request)
            try:
                return self._route(method, request)
            except RefusedError as refused:
                self.refusals.append(str(refused))
                return self._fail(refused.failure, request)

    def check_betas(self, request):
        """Refuses a feature that the request's headers have not asked for."""

    def _route(self, method, request):
        route = self.route if method == "POST" else "/models"
        require(request.path in [prefix + route for prefix in self.prefixes], "Not found", 404)
        self.check_headers(request.headers)
        if method == "GET":
            return Raw.of_json(self.list_models(request.query))
        require(request.headers.get("content-type", "").startswith("application/json"), "The body must be JSON")
        require(isinstance(request.body, dict), "The request body is not valid JSON")
        self.check(request.body)
        self.check_betas(request)
        aside = self.aside and self.aside(request.body)
        require(aside or self.replies, "The test gave no more replies")
        match aside or self.replies.popleft():
            case Raw() as raw:
                return raw
            case Failure() as failure:
                return self._fail(failure, request)
            case Answer() as answer:
                return self._answer(answer, request.body)
            case dict() as scripted:
                return self._answer(Answer(**scripted), request.body)
            case text:
                return self._answer(Answer(text), request.body)

    def _answer(self, answer, body):
        if not (body.get("stream") and answer.streamed):
            return Raw.of_json(self.whole(answer, body))
        return Raw(answer.edit(self.events(answer, body)), hang_up=answer.hang_up)

    def _fail(self, failure, request):
        if failure.midway:
            return Raw([*self.events(Answer("Half of an ans"), request.body)[:3], self.error_event(failure)])
        return replace(Raw.of_json(self.error(failure), failure.status), headers=failure.headers)


def _parse(data):
    """None unless it is JSON by the letter: no NaN, and no half of a surrogate pair."""
    with suppress(ValueError):
        value = json.loads(data.decode())
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
        return value


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        url = urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = _parse(self.rfile.read(int(headers.get("content-length", 0))))
        request = Request(url.path, dict(parse_qsl(url.query)), headers, body, monotonic(), self.client_address[1])
        self._send(self.server.provider.respond(self.command, request))

    def do_GET(self):
        self.do_POST()

    def handle(self):
        with suppress(OSError):  # a client may leave whenever it likes
            super().handle()

    def _send(self, raw):
        self.send_response(raw.status)
        for name, value in ({"content-type": raw.content_type, "transfer-encoding": "chunked"} | raw.headers).items():
            self.send_header(name, value)
        self.end_headers()
        for piece in filter(None, raw.pieces):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        if raw.hang_up:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *arguments):
        pass
