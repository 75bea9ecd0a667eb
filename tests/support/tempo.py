"""A stand-in for Tempo 2.9, which is as strict as Tempo about what it takes, and as odd in what it answers.

    with Tempo() as tempo:
        project.scripted(observability={"otel_endpoint": tempo.otlp_url})
        project.run()
        (root,) = tempo.spans("capsule.session")

tests/telemetry/test_real_replies.py holds it to answers that were recorded from Tempo 2.9.0.
It needs only protobuf and opentelemetry-proto, so that it also runs in a container.
"""

import contextlib
import gzip
import json
import math
import re
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.traceql import Query, attributes

PROTOBUF = "application/x-protobuf"
MAX_REQUEST_BYTES = 20 << 20
MAX_TRACE_BYTES = 5_000_000
MAX_ATTRIBUTE_BYTES = 2048
MAX_SEARCH_SECONDS = 168 * 3600
MAX_SPANS_PER_SET = 100
RECENT_SECONDS = 15 * 60


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict
    headers: dict  # with lower-case names
    body: bytes


class Server:
    """An HTTP server on a thread. `answer(request)` gives a status, a body and, if it likes, a content type."""

    def __init__(self, answer, address=("127.0.0.1", 0)):
        self.answer = answer
        self.requests = []
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url, headers = urlsplit(self.path), {name.lower(): value for name, value in self.headers.items()}
                sent = self.rfile.read(int(headers.get("content-length", 0)))
                request = Request(self.command, url.path, dict(parse_qsl(url.query)), headers, sent)
                outer.requests.append(request)
                status, body, *kind = outer.answer(request)
                if isinstance(body, dict | list):
                    body, kind = json.dumps(body), ["application/json"]
                body = body.encode() if isinstance(body, str) else body
                with contextlib.suppress(ConnectionError):  # the client may have given up
                    self.send_response(status)
                    self.send_header("Content-Type", kind[0] if kind else "text/plain")
                    self.send_header("Content-Length", str(len(body)))
                    self.end_headers()
                    self.wfile.write(body)

            def do_POST(self):
                self.do_GET()

            def log_message(self, *_):
                pass

        class Listener(ThreadingHTTPServer):
            request_queue_size = 128

        self._listener = Listener(address, Handler)
        self.port = self._listener.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._listener.serve_forever, args=[0.02], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown()
        self._listener.server_close()


@dataclass(frozen=True)
class Received:
    """A span, in the form that is easiest to assert on."""

    name: str
    trace_id: str
    span_id: str
    parent_span_id: str
    start_ms: int
    end_ms: int
    attributes: dict
    resource: dict
    error: str | None
    links: list  # of (trace id, span id)


class Tempo:
    """`ready_after` counts from the first probe, and `search_delay` from a trace's arrival, both in seconds.

    A trace that arrives more than `slack` seconds after its end is found only by its id.
    """

    def __init__(
        self,
        otlp=("127.0.0.1", 0),
        query=("127.0.0.1", 0),
        *,
        ready_after=0,
        search_delay=0,
        slack=math.inf,
        journal=None,
    ):
        self._ready_after, self._search_delay, self._slack, self._journal = ready_after, search_delay, slack, journal
        self._first_probe = None
        self._traces = defaultdict(list)
        self._sizes = defaultdict(int)
        self._scopes = {}
        self._arrived = {}
        self._lock = threading.Lock()
        for line in journal.read_text().split() if journal and journal.exists() else []:
            self._store(ExportTraceServiceRequest.FromString(bytes.fromhex(line)))
        self.receiver, self.api = Server(self.receive, otlp), Server(self.answer, query)
        self.otlp_url, self.url = self.receiver.url, self.api.url

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.receiver.__exit__()
        self.api.__exit__()

    def spans(self, name=None):
        """All that were received, copies included, trace by trace."""
        with self._lock:
            pairs = [pair for trace in self._traces.values() for pair in trace]
        return [_received(resource, span) for resource, span in pairs if name in (None, span.name)]

    def receive(self, request):
        if request.path != "/v1/traces":
            return 404, "404 page not found\n"
        if request.method != "POST":
            return 405, "405 method not allowed, supported: [POST]"
        if request.headers.get("content-type") != PROTOBUF:
            return 415, "415 unsupported media type"
        if not self._is_ready():
            return 503, "no ingester is ready"
        body = gzip.decompress(request.body) if request.headers.get("content-encoding") == "gzip" else request.body
        if len(body) > MAX_REQUEST_BYTES:
            return 413, "request body too large"
        try:
            export = ExportTraceServiceRequest.FromString(body)
        except DecodeError:
            return 400, "not protobuf"
        if any(len(span.trace_id) != 16 or len(span.span_id) != 8 for _, _, span in _spans_in(export)):
            return 400, "trace ids must be 128 bit, and span ids 64 bit"
        with self._lock:
            self._store(export)
            if self._journal:
                with self._journal.open("a") as journal:
                    print(body.hex(), file=journal)
        return 200, b"", PROTOBUF

    def answer(self, request):
        if request.path == "/ready":
            self._first_probe = self._first_probe or time.monotonic()
            waiting = f"Ingester not ready: waiting for {self._ready_after}s after being ready\n"
            return (200, "ready\n") if self._is_ready() else (503, waiting)
        try:
            with self._lock:
                if request.path == "/api/search":
                    return 200, self._search(request.query)
                if by_id := re.fullmatch("/api/(v2/)?traces/(.*)", request.path):
                    return self._by_id(by_id[2], is_v2=bool(by_id[1]))
        except ValueError as error:
            return 400, str(error)
        return 404, "404 page not found\n"

    def _is_ready(self):
        return not self._ready_after or (self._first_probe and time.monotonic() > self._first_probe + self._ready_after)

    def _store(self, export):
        for resource, scope, span in _spans_in(export):
            for flagged in (span, *span.links):
                flagged.ClearField("flags")
            for each in span.attributes:
                if len(text := each.value.string_value.encode()) > MAX_ATTRIBUTE_BYTES:
                    each.value.string_value = text[:MAX_ATTRIBUTE_BYTES].decode(errors="ignore")
            self._sizes[span.trace_id] += span.ByteSize()
            if self._sizes[span.trace_id] <= MAX_TRACE_BYTES:
                self._traces[span.trace_id].append((resource, span))
                self._scopes.setdefault((span.trace_id, span.span_id), scope)
                self._arrived.setdefault(span.trace_id, time.time())

    def _by_id(self, text, is_v2):
        if bad := re.search("[^0-9a-fA-F]", text):
            problem = f"invalid character '{bad[0]}' at position {bad.end()}"
            raise ValueError(f"trace IDs can only contain hex characters: {problem}")
        if not 0 < len(text) <= 32:
            raise ValueError("trace IDs can't be larger than 128 bits" if text else "please provide a traceID")
        trace_id = bytes.fromhex(text.zfill(32))
        batches = self._batches(_without_copies(self._traces.get(trace_id, [])))
        if not is_v2:
            return (200, {"batches": batches}) if batches else (404, "")
        if not batches:
            return 200, {"trace": {}, "metrics": {}}
        return 200, {"trace": {"resourceSpans": batches}, "metrics": {"inspectedBytes": str(self._sizes[trace_id])}}

    def _batches(self, trace):
        """One for each resource, with its spans grouped by their scope."""
        grouped = defaultdict(lambda: defaultdict(list))
        for resource, span in trace:
            ordered = sorted(resource.attributes, key=lambda each: (each.key == "service.name", each.key))
            owner = json.dumps({"attributes": list(map(MessageToDict, ordered))})
            scope = json.dumps(MessageToDict(self._scopes[span.trace_id, span.span_id]))
            grouped[owner][scope].append({"status": {}} | MessageToDict(span))
        return [
            {
                "resource": json.loads(owner),
                "scopeSpans": [{"scope": json.loads(scope), "spans": spans} for scope, spans in scopes.items()],
            }
            for owner, scopes in grouped.items()
        ]

    def _search(self, given):
        query = Query(given.get("q", "{}"))
        start, end, limit, spss = (
            _whole(given, *each) for each in [("start", 0), ("end", 0), ("limit", 20), ("spss", 3)]
        )
        if (start or end) and end <= start:
            raise ValueError(f"http parameter start must be before end. received start={start} end={end}")
        if start and end - start > MAX_SEARCH_SECONDS:
            raise ValueError(f"range specified by start and end exceeds 168h0m0s. received start={start} end={end}")
        if not limit or not spss:
            raise ValueError(f"invalid {'spss' if limit else 'limit'}: must be a positive number")
        if spss > MAX_SPANS_PER_SET:
            raise ValueError(f"spans per span set exceeds {MAX_SPANS_PER_SET}. received {spss}")
        hits = []
        for trace_id, received in sorted(self._traces.items()):  # any that match, rather than the newest
            trace = _without_copies(received)
            first, last = _extent(trace)
            age = time.time() - self._arrived[trace_id]
            is_in_range = first <= end * 10**9 and last >= start * 10**9 if start else age < RECENT_SECONDS
            is_indexed = age >= self._search_delay and self._arrived[trace_id] - last / 10**9 <= self._slack
            if is_in_range and is_indexed and (matched := query.matches(trace)):
                hits.append((first, trace, matched))
        if query.most_recent:
            hits.sort(key=lambda hit: -hit[0])
        traces = [_hit(trace, matched, query, spss) for _, trace, matched in hits[:limit]]
        jobs = 3 if start else 1
        metrics = {"inspectedBytes": str(sum(self._sizes.values())), "completedJobs": jobs, "totalJobs": jobs}
        return {"traces": traces, "metrics": metrics}


def _spans_in(export):
    return [
        (batch.resource, scoped.scope, span)
        for batch in export.resource_spans
        for scoped in batch.scope_spans
        for span in scoped.spans
    ]


def _without_copies(trace):
    first = {}
    for resource, span in trace:
        first.setdefault(span.span_id, (resource, span))
    return list(first.values())


def _whole(given, name, default):
    if not re.fullmatch("[0-9]{1,10}", text := given.get(name, str(default))):
        raise ValueError(f"invalid {name}: {text}")
    return int(text)


def _extent(trace):
    return min(span.start_time_unix_nano for _, span in trace), max(span.end_time_unix_nano for _, span in trace)


def _hit(trace, matched, query, spss):
    first, last = _extent(trace)
    root = next(((_service(resource), span.name) for resource, span in trace if not span.parent_span_id), None)
    spans = [
        _without_zeros(
            spanID=span.span_id.hex(),
            name=span.name if "name" in query.fields else "",
            startTimeUnixNano=str(span.start_time_unix_nano),
            durationNanos=str(span.end_time_unix_nano - span.start_time_unix_nano),
            attributes=list(map(MessageToDict, query.shown(resource, span))),
        )
        for resource, span in matched[:spss]
    ]
    span_set = {"spans": spans, "matched": len(matched)}
    counts = Counter(_service(resource) for resource, _ in trace)
    errors = Counter(_service(resource) for resource, span in trace if _has_failed(span))
    return _without_zeros(
        traceID=trace[0][1].trace_id.hex().lstrip("0"),
        rootServiceName=root[0] if root else "<root span not yet received>",
        rootTraceName=root and root[1],
        startTimeUnixNano=str(first),
        durationMs=(last - first) // 10**6,
        spanSet=span_set,
        spanSets=[span_set],
        serviceStats={name: _without_zeros(spanCount=counts[name], errorCount=errors[name]) for name in counts},
    )


def _without_zeros(**fields):
    return {name: value for name, value in fields.items() if value}


def _service(resource):
    return attributes(resource)["service.name"]


def _has_failed(span):
    return span.status.code == span.status.STATUS_CODE_ERROR


def _received(resource, span):
    return Received(
        span.name,
        span.trace_id.hex(),
        span.span_id.hex(),
        span.parent_span_id.hex(),
        span.start_time_unix_nano // 10**6,
        span.end_time_unix_nano // 10**6,
        attributes(span),
        attributes(resource),
        span.status.message if _has_failed(span) else None,
        [(link.trace_id.hex(), link.span_id.hex()) for link in span.links],
    )
