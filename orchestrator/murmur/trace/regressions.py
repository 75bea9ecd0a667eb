"""The rules of `mur trace diff --fail-on`. A rule describes a regression, and breaks when run B shows it."""

import operator
import re
from dataclasses import dataclass
from fractions import Fraction

from murmur.errors import MurError
from murmur.trace.comparison import Change
from murmur.trace.metrics import METRICS, Metric
from murmur.trace.summary import Summary

_RULE = re.compile(
    r"(?P<name>[a-z_]+)(?:(?P<op>[<>]=?)(?P<sign>[+-]?)(?P<number>[0-9]{1,18}(?:\.[0-9]{1,18})?)(?P<percent>%?))?"
)
_OPERATORS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_SHORT_NAMES = {re.sub(r"_(ms|usd)$", "", name): metric for name, metric in METRICS.items()}
_FORMS = "write a rule as status, denials, 'turns>+20%' (a share of A), 'turns>+2' (a change) or 'turns>8' (a limit)"


@dataclass(frozen=True)
class Limit:
    """The comparison in a rule, such as `>+20%`: a fixed value, or a change from run A."""

    operator: str
    number: Fraction  # exact, so that 5 to 6 turns is not over +20%
    from_a: bool
    share_of_a: bool

    def is_crossed(self, a: Fraction, b: Fraction) -> bool:
        allowance = a * self.number / 100 if self.share_of_a else self.number
        return bool(_OPERATORS[self.operator](b, a + allowance if self.from_a else allowance))


@dataclass(frozen=True)
class Rule:
    """One parsed `--fail-on` argument."""

    text: str
    metric: Metric | None = None  # None for `status`
    limit: Limit | None = None  # None for any change for the worse


@dataclass(frozen=True)
class Finding:
    """The result of checking one rule."""

    rule: Rule
    broken: bool
    change: Change | None = None
    remark: str | None = None  # what the figures alone do not say


def parse_rule(text: str) -> Rule:
    match = _RULE.fullmatch("".join(text.lower().split()))
    if not match or (match["name"] == "status" and match["op"]):
        raise MurError("E-TRC-002", f"--fail-on '{text}' is not a rule", _FORMS)
    if match["name"] == "status":
        return Rule(text)
    if not (metric := METRICS.get(match["name"]) or _SHORT_NAMES.get(match["name"])):
        hint = f"the names are status, {', '.join(METRICS)}"
        raise MurError("E-TRC-002", f"--fail-on '{text}': there is no metric '{match['name']}'", hint)
    if not match["op"]:
        return Rule(text, metric)
    if metric.higher_is_better and match["op"].startswith(">"):  # such a gate would pass every bad run
        hint = f"a rule says when to fail, as in '{metric.name}<90'"
        raise MurError("E-TRC-002", f"--fail-on '{text}' would break only when run B does well", hint)
    signed, percent = bool(match["sign"]), bool(match["percent"])
    if percent and not signed and metric.unit != "percent":
        raise MurError("E-TRC-002", f"--fail-on '{text}': a share of run A needs a + or a -", _FORMS)
    return Rule(text, metric, Limit(match["op"], Fraction(match["sign"] + match["number"]), signed, signed and percent))


def check(rule: Rule, a: Summary, b: Summary) -> Finding:
    """Checks a rule against two runs.

    A rule that cannot be checked counts as broken: a CI check must not pass for want of data.
    """
    if rule.metric is None:
        worse = not b.finished or b.status not in ("ok", a.status)
        return Finding(rule, worse, remark=f"{a.status} → {b.status}")
    change = Change.of(rule.metric, a, b)
    needs_a = rule.limit is None or rule.limit.from_a
    for side, run, value in [("B", b, change.b), ("A", a, change.a)][: 1 + needs_a]:
        if not run.finished:
            return Finding(rule, True, change, f"run {side} is {run.status}, so its figures are not final")
        if value is None:
            return Finding(rule, True, change, f"run {side} has no value to check")
    if rule.limit:
        return Finding(rule, rule.limit.is_crossed(Fraction(str(change.a or 0)), Fraction(str(change.b))), change)
    if rule.metric.name == "denials" and (new := _denied_hosts(b) - _denied_hosts(a)):
        return Finding(rule, True, change, f"newly denied: {', '.join(sorted(new))}")
    return Finding(rule, change.better == "A", change)


def _denied_hosts(run: Summary) -> set[str]:
    """The hosts that a run was denied. Ports are left out, since a test server's differs from run to run."""
    return {each.host for each in run.denied}
