"""`mur eval show` and `mur eval diff` of single sessions."""

from collections.abc import Iterator
from typing import Any

from murmur.evaluation.scored_sessions import ScoredSession
from murmur.evaluation.scoring import overall
from murmur_cli.printing import print_json, print_lines
from murmur_cli.wording import NONE, heading, in_columns, labelled, mark


def print_scored(session: ScoredSession, *, as_json: bool) -> None:
    if as_json:
        print_json(_json(session))
    else:
        print_lines(_lines(session))


def print_scored_pair(a: ScoredSession, b: ScoredSession, *, as_json: bool) -> None:
    if as_json:
        print_json({"a": _json(a), "b": _json(b)})
        return
    ours, theirs = a.pass_rates, b.pass_rates
    rows = [["Scorer", "Run A", "Run B", "Delta"]]
    for name in sorted(ours.keys() | theirs.keys()):
        rates = ours.get(name), theirs.get(name)
        rows.append([name, *(NONE if rate is None else f"{rate:.1%}" for rate in rates), _delta(*rates)])
    rows.append(["overall", overall(a.scores), overall(b.scores), ""])
    if any(checks := [each.result and each.result.check for each in (a, b)]):
        rows.append(["check", *(check or NONE for check in checks), ""])
    print_lines(in_columns(rows))


def _delta(a: float | None, b: float | None) -> str:
    if a is None or b is None:
        return "(B only)" if a is None else "(A only)"
    return "=" if a == b else f"{100 * (b - a):+.1f}pp ({'B' if b > a else 'A'} better)"


def _lines(session: ScoredSession) -> Iterator[str]:
    yield heading(session.name)
    if result := session.result:
        yield labelled("case", f"{result.case_id} ({result.arm}, trial {result.repeat})")
        yield labelled("verdict", f"{result.verdict}: {result.reason}")
    yield labelled("scorers", overall(session.scores))
    yield from in_columns([[f"  {mark(each.passed)} {each.scorer}", each.reason] for each in session.scores])
    if session.check_output:
        yield from ["", heading("The check's output"), *session.check_output.split("\n")]


def _json(session: ScoredSession) -> dict[str, Any]:
    """The keys of Murmur's `mur eval show --json`, and those of a trial."""
    result, verdict, scorers = session.result, overall(session.scores), {}
    for name, rate in session.pass_rates.items():
        own = [each.passed for each in session.scores if each.scorer == name]
        scorers[name] = {"pass": sum(own), "fail": own.count(False), "total": len(own), "pass_rate": rate}
    trial = result and {
        name: getattr(result, name) for name in ("case_id", "arm", "repeat", "verdict", "reason", "check")
    }
    return {
        "overall": verdict,
        "scorers": scorers,
        "dataset_run": {"overall": verdict, "scores": session.pass_rates, "case_id": result and result.case_id},
        "trial": trial and trial | {"session_id": session.name, "check_output": session.check_output},
    }
