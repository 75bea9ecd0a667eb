"""The part of TraceQL that the docs and the dashboard use. Anything else raises ValueError."""

import json
import operator
import re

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
            raise ValueError("invalid TraceQL query: parse error")
        self._above = re.findall(_CONDITION, match["above"]) if match["above"] else None
        self._wanted = re.findall(_CONDITION, match["wanted"])
        self.most_recent = bool(match["recent"])
        fields = [field for field, _, _ in self._wanted] + re.findall(_FIELD, match["selected"] or "")
        self.named = {field.partition(".")[2] for field in fields}

    def matches(self, trace):
        """`trace` is a list of (resource, span). Returns those that match."""
        found = [each for each in trace if _meets(each, self._wanted)]
        if self._above is None:
            return found
        ancestors = {span.span_id for resource, span in trace if _meets((resource, span), self._above)}
        while below := {span.span_id for _, span in trace if span.parent_span_id in ancestors} - ancestors:
            ancestors |= below
        return [(resource, span) for resource, span in found if span.parent_span_id in ancestors]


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
