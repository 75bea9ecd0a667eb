"""Parses Tempo's JSON replies. A reply of any other shape raises ValueError."""

import base64
import re
from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from murmur.telemetry.span import Service, Span


def _padded(text: str) -> str:
    if not re.fullmatch("[0-9a-fA-F]{1,32}", text):
        raise ValueError("not a trace id")
    return text.lower().zfill(32)


_Base64Id = Annotated[str, AfterValidator(lambda text: base64.b64decode(text, validate=True).hex())]


class _Reply(BaseModel):
    """The base of Tempo's JSON objects. Most fields have defaults, since Tempo leaves out one that is zero or empty."""

    model_config = ConfigDict(alias_generator=to_camel, frozen=True)


class Hit(_Reply):
    """One trace that a search found."""

    trace_id: Annotated[str, AfterValidator(_padded)] = Field(alias="traceID")
    start_time_unix_nano: int = 0
    duration_ms: int = 0

    def covers(self, second: int) -> bool:
        start = self.start_time_unix_nano // 1_000_000
        return start <= second * 1000 <= start + self.duration_ms


class _Search(_Reply):
    traces: list[Hit] | None = None
    metrics: dict[str, Any] | None = None


class _Value(_Reply):
    string_value: str | None = None


class _Attribute(_Reply):
    key: str
    value: _Value = _Value()


class _Attributed(_Reply):
    attributes: tuple[_Attribute, ...] = ()

    @property
    def texts(self) -> dict[str, str]:
        return {each.key: each.value.string_value for each in self.attributes if each.value.string_value is not None}


class _Span(_Attributed):
    span_id: _Base64Id
    parent_span_id: _Base64Id = ""
    name: str = ""
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0


class _Scope(_Reply):
    spans: tuple[_Span, ...] = ()


class _Batch(_Reply):
    resource: _Attributed = _Attributed()
    scope_spans: tuple[_Scope, ...] = ()


class _Trace(_Reply):
    batches: list[_Batch] = Field(validation_alias=AliasChoices("batches", "resourceSpans"))


def parse_search(body: bytes) -> list[Hit]:
    search = _Search.model_validate_json(body)
    if not search.model_fields_set and b":" in body:  # an object with keys, but none of Tempo's
        raise ValueError("not a search result")
    return search.traces or []


def parse_trace(trace_id: str, body: bytes) -> list[Span]:
    """Returns a trace's spans. Only text attributes are kept, since the graph needs no others."""
    spans = []
    for batch in _Trace.model_validate_json(body).batches:
        resource = batch.resource.texts
        service = Service(resource.get("service.name", ""), resource.get("service.version", ""))
        spans += [
            Span(
                name=span.name,
                service=service,
                trace_id=trace_id,
                span_id=span.span_id,
                parent_span_id=span.parent_span_id or None,
                start_ms=span.start_time_unix_nano // 1_000_000,
                end_ms=max(span.start_time_unix_nano, span.end_time_unix_nano) // 1_000_000,
                attributes=span.texts,
            )
            for scope in batch.scope_spans
            for span in scope.spans
        ]
    return spans
