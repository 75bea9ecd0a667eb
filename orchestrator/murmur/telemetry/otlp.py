"""Sends spans with OpenTelemetry's OTLP/HTTP exporter. It is slow to import, and its calls block."""

import contextlib
import logging
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import requests
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from murmur.errors import MurError
from murmur.telemetry.endpoints import Endpoint
from murmur.telemetry.span import INFERENCE, Service, Span
from murmur.text import shorten

BATCH_SPANS = 512  # the SDK's own default, and far below any collector's limit on a request

_SCOPE = InstrumentationScope("murmur")
_HINTS = {
    401: "put the collector's key in OTEL_EXPORTER_OTLP_HEADERS",
    403: "check the key in OTEL_EXPORTER_OTLP_HEADERS",
    404: "the endpoint must be the collector's OTLP/HTTP port, which is usually 4318",
}

# The SDK would log each retry to stderr, and a malformed header with its value.
logging.getLogger("opentelemetry").addHandler(logging.NullHandler())


class _DiagnosticSession(requests.Session):
    """An HTTP session that keeps what the exporter hides: why a request failed, was redirected or was rejected."""

    problem: str | None = None
    hint: str | None = None
    is_refused = False

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        try:
            response = super().send(request, **options)
        except requests.RequestException as error:
            cause: BaseException = error
            while deeper := cause.__cause__ or cause.__context__:
                cause = deeper
            self.is_refused = isinstance(cause, ConnectionRefusedError)
            self.problem = (getattr(cause, "strerror", None) or str(cause)).lower()
            raise
        self.is_refused = False
        self.problem, self.hint = _response_problem(response), _HINTS.get(response.status_code)
        return response


class Sender:
    """Sends spans to one collector, following the standard `OTEL_*` variables for sampling, limits and headers."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._http = _DiagnosticSession()
        self._http.trust_env = not endpoint.is_local  # a proxy cannot reach this machine's loopback
        try:
            self._exporter = OTLPSpanExporter(endpoint.url, session=self._http)
            self._limits = SpanLimits()
            self._sampler = TracerProvider(shutdown_on_exit=False).sampler
        except (ValueError, RuntimeError) as error:
            raise MurError("E-OBS-001", f"cannot send spans: {error}", "check the OTEL_* variables") from None

    @property
    def problem(self) -> str | None:
        """What was wrong with the latest attempt, also while it is being retried."""
        return self._http.problem

    @property
    def is_refused(self) -> bool:
        """Whether `send` is waiting to try again at a port where nothing listened."""
        return self._http.is_refused

    def send(self, spans: Sequence[Span]) -> int:
        """Sends the spans that the sampler keeps, and returns their number. Raises MurError unless all are accepted."""
        sampled = [self._convert(span) for span in spans if self._is_sampled(span)]
        for start in range(0, len(sampled), BATCH_SPANS):
            self._http.problem = None
            result = self._exporter.export(sampled[start : start + BATCH_SPANS])
            self._http.is_refused = False
            if result != SpanExportResult.SUCCESS or self.problem:
                problem = self.problem or "the request could not be made; check the OTEL_* variables"
                raise MurError("E-OBS-001", f"cannot send spans to {self._endpoint}: {problem}", self._http.hint)
        return len(sampled)

    def _is_sampled(self, span: Span) -> bool:
        return (
            self._sampler.should_sample(None, int(span.trace_id, 16), span.name).decision is Decision.RECORD_AND_SAMPLE
        )

    def _convert(self, span: Span) -> ReadableSpan:
        values = {name: _utf8(value) if isinstance(value, str) else value for name, value in span.attributes.items()}
        parent, caller = span.parent_span_id, span.caller_trace_id
        return ReadableSpan(
            span.name,
            context=_context(span.trace_id, span.span_id),
            parent=_context(span.trace_id, parent) if parent else None,
            links=[Link(_context(caller, parent))] if caller and parent else [],
            resource=_resource(span.service),
            attributes=BoundedAttributes(
                self._limits.max_span_attributes, values, max_value_len=self._limits.max_span_attribute_length
            ),
            kind=SpanKind.CLIENT if span.name == INFERENCE else SpanKind.INTERNAL,
            status=Status(StatusCode.ERROR, _utf8(span.error)) if span.error else Status(),
            start_time=span.start_ms * 1_000_000,
            end_time=span.end_ms * 1_000_000,
            instrumentation_scope=_SCOPE,
        )


def _response_problem(response: requests.Response) -> str | None:
    if response.status_code // 100 != 2:
        return f"it answered {response.status_code} {shorten(response.reason or '', 80)}".strip()
    kind = response.headers.get("Content-Type", "")
    if "html" in kind:
        return "it answered with a web page, so it is not a collector"
    with contextlib.suppress(DecodeError):
        partial = ExportTraceServiceResponse.FromString(response.content if "protobuf" in kind else b"").partial_success
        if partial.rejected_spans:
            return f"it rejected {partial.rejected_spans} span(s): {shorten(partial.error_message, 200)}"
    return None


@cache
def _resource(service: Service) -> Resource:
    name = os.environ.get("OTEL_SERVICE_NAME") or service.name
    return Resource.create({"service.name": _utf8(name), "service.version": _utf8(service.version)})


def _context(trace_id: str, span_id: str) -> SpanContext:
    return SpanContext(int(trace_id, 16), int(span_id, 16), False, TraceFlags(TraceFlags.SAMPLED))


def _utf8(text: str) -> str:
    """Replaces any lone surrogate, which a model can write and protobuf refuses."""
    return text.encode(errors="replace").decode()
