"""Compares what a case expects with what happened."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from murmur.rig.result import Result
from murmur.rig.schema import Answer, Expectations
from murmur.text import shorten

SHOWN_CHARACTERS = 2000


@dataclass(frozen=True)
class Mismatch:
    """One expectation of a case that was not met."""

    key: tuple[str, ...]  # under `expect`
    expected: str
    actual: str
    members: Sequence[str] = ()  # whose traces explain it, if not that of the member who was sent the message


def mismatches(expect: Expectations, result: Result, cause: str) -> Iterator[Mismatch]:
    """Yields each expectation that the result does not meet. `cause` is why the task did not complete."""
    if result.state != expect.state:
        yield Mismatch(("state",), expect.state, f"{result.state}: {cause}" if cause else result.state)
    for key, expected in _unmet(expect.answer, result.answer):
        yield Mismatch(("answer", *key), expected, _quoted(result.answer))
    for check, wanted, found in (("calls", expect.calls, result.calls), ("denials", expect.denials, result.denials)):
        if wanted is not None and (differing := set(wanted) ^ set(found)):
            callers = sorted({arrow.split()[0] for arrow in differing})
            yield Mismatch((check,), _listed(sorted(set(wanted))), _listed(found), callers)
    for name, states in expect.tasks.items():
        if states != result.tasks[name]:
            yield Mismatch(("tasks", name), _listed(states), _listed(result.tasks[name]), [name])
    for name, tools in expect.tools.items():
        if set(tools) != set(result.tools[name]):
            yield Mismatch(("tools", name), _listed(sorted(set(tools))), _listed(result.tools[name]), [name])
    limits = {"max_turns": (expect.max_turns, result.turns), "max_tokens": (expect.max_tokens, result.tokens)}
    for check, (limit, spent) in limits.items():
        if limit and spent > limit:
            yield Mismatch((check,), f"at most {limit:,}", f"{spent:,}")


def _unmet(wanted: Answer, answer: str) -> Iterator[tuple[tuple[str, ...], str]]:
    if wanted.equals is not None and wanted.equals.strip() != answer.strip():
        yield (), _quoted(wanted.equals)
    yield from ((("contains",), f"text with {_quoted(part)}") for part in wanted.contains if part not in answer)
    yield from ((("lacks",), f"text without {_quoted(part)}") for part in wanted.lacks if part in answer)
    if wanted.matches and not re.search(wanted.matches, answer):
        yield ("matches",), f"a match for {wanted.matches}"


def _quoted(text: str) -> str:
    return json.dumps(shorten(text, SHOWN_CHARACTERS), ensure_ascii=False)


def _listed(items: Sequence[str]) -> str:
    return f"[{', '.join(items)}]"
