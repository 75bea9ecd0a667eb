"""The part of TraceQL that the docs and the dashboard use. Anything else raises ValueError."""

import json
import operator
import re

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

_OPERATORS = {"=": operator.eq, "!=": operator.ne, ">": operator.gt, "<": operator.lt}
_FIELD = r"(?:name|statusMessage|status|duration|(?:span|resource)?\.[\w.]+)"
_TEXT = r'"(?:[^"\\]|\\.)*"'
_CONDITION = rf"\s*({_FIELD})\s*(!=|=|>|<)\s*({_TEXT}|\d+m?s|\d+|true|false|error|ok|unset)\s*"
_SET = rf"\s*\{{(?:{_CONDITION}(?:&&{_CONDITION})*|\s*)\}}\s*"
_QUERY = re.compile(
    rf"(?:(?P<above>{_SET})>>)?(?P<wanted>{_SET})"
    rf"(?:\|\s*select\((?P<selected>{_FIELD}(?:,\s*{_FIELD})*)\)\s*)?(?P<recent>with \(most_recent=true\))?"
)
_STATUSES = {"unset": 0, "ok": 1, "error": 2}


def attributes(holder):
    """Of an OTLP span or resource, as a dict."""
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


class Query:
    def __init__(self, text):
        if not (match := _QUERY.fullmatch(text)):
            raise ValueError(f"invalid TraceQL query: {_problem(text)}")
        self._above = re.findall(_CONDITION, match["above"]) if match["above"] else None
        self._wanted = re.findall(_CONDITION, match["wanted"])
        self.most_recent = bool(match["recent"])
        self.fields = [field for field, _, _ in self._wanted] + re.findall(_FIELD, match["selected"] or "")

    def matches(self, trace):
        """`trace` is a list of (resource, span). Returns those that match."""
        found = [each for each in trace if _meets(each, self._wanted)]
        if self._above is None:
            return found
        rooted = _below(trace, {b""})  # Tempo relates only spans that lead up to one with no parent
        above = {span.span_id for resource, span in trace if _meets((resource, span), self._above)}
        below = _below(trace, above & rooted)
        return [(resource, span) for resource, span in found if span.span_id in below]

    def shown(self, resource, span):
        """The attributes that a search gives for a span: those that the query names, each once."""
        own, shared = ({each.key: each.value for each in holder.attributes} for holder in (span, resource))
        intrinsic = {
            "status": AnyValue(string_value=list(_STATUSES)[span.status.code]),
            "statusMessage": AnyValue(string_value=span.status.message),
        }
        found = {}
        for field in self.fields:
            scope, dot, name = field.partition(".")
            values = {"span": own, "resource": shared, "": shared | own}[scope] if dot else intrinsic
            if (key := name or field) in values:
                found[key] = KeyValue(key=key, value=values[key])
        return list(found.values())


def _problem(text):
    if text.count("{") > text.count("}"):
        return f"parse error at line 1, col {len(text) + 1}: syntax error: unexpected $end"
    return "parse error, or a part of TraceQL that the stand-in lacks"


def _below(trace, span_ids):
    """The ids of these spans' descendants."""
    below = set()
    while span_ids := {span.span_id for _, span in trace if span.parent_span_id in span_ids} - below:
        below |= span_ids
    return below


def _meets(pair, conditions):
    for field, sign, literal in conditions:
        actual, expected = _value(field, *pair), _literal(literal)
        if type(actual) is not type(expected) or not _OPERATORS[sign](actual, expected):
            return False
    return True


def _value(field, resource, span):
    scope, dot, name = field.partition(".")
    if not dot:
        duration = span.end_time_unix_nano - span.start_time_unix_nano
        return {"name": span.name, "status": span.status.code, "duration": duration}.get(field, span.status.message)
    own, shared = attributes(span), attributes(resource)
    return {"span": own, "resource": shared, "": shared | own}[scope].get(name)


def _literal(text):
    if duration := re.fullmatch(r"(\d+)(m?)s", text):
        return int(duration[1]) * (10**6 if duration[2] else 10**9)
    return _STATUSES[text] if text in _STATUSES else json.loads(text)
