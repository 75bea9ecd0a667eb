"""Stays with a rig while it is up or under test: the lines on stdout, and the exit code."""

import asyncio
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from murmur.a2a.access import TOKEN_VARIABLE, own_token
from murmur.errors import MurError, Notice
from murmur.locations import SESSIONS_FOLDER
from murmur.rig.cases import Verdict, run_case
from murmur.rig.member import Staging
from murmur.rig.models import Mode
from murmur.rig.plan import RigPlan
from murmur.rig.reports import write_reports
from murmur.rig.running import running
from murmur.rig.wiring import new_token
from murmur_cli.rig_progress import MergedProgress
from murmur_cli.terminal import one_line, printable, say, show_notice, styled

_MODES = {"replay": "replayed", "record": "recorded", "live": "live models"}


async def serve_rig(plan: RigPlan) -> int:
    token = own_token() or new_token()
    async with running(plan, Staging(show_notice, MergedProgress(plan.file.members), owner_token=token)) as rig:
        width = max(map(len, rig.members))
        for name, member in rig.members.items():
            calls = plan.file.members[name].calls
            kind = "command, unconfined" if member.kind == "command" else member.kind
            say(f"{name:<{width}}  {rig.addresses[name]}  {kind}" + (f" -> {', '.join(calls)}" if calls else ""))
        first = plan.first_member if plan.first_member in plan.capsules else rig.addresses[plan.first_member]
        setting = "" if own_token() else f"{TOKEN_VARIABLE}={token} "
        say(f'\nThe rig is up until Ctrl-C. Give it a task with:\n  {setting}mur send {first} "Hello."')
        with suppress(asyncio.CancelledError):  # which is how it is meant to end
            await rig.until_one_ends()
    return 0


async def run_cases(plan: RigPlan, only: str, mode: Mode, output: Path | None, *, verbose: bool) -> int:
    path = plan.document.path
    if not plan.file.cases:
        raise MurError("E-MAN-001", f"{path} has no cases", "add `cases: [{name: it answers, message: Hello.}]`")
    cases = [case for case in plan.file.cases if only.casefold() in case.name.casefold()]
    if not cases:
        names = "; ".join(case.name for case in plan.file.cases)
        raise MurError("E-RIG-005", f"no case has {only!r} in its name", f"the cases are: {names}")

    notify_once, watch = cache(show_notice), MergedProgress(plan.file.members) if verbose else None
    verdicts = []
    for case in cases:
        verdicts.append(await run_case(plan, case, mode, notify_once, watch))
        _show(verdicts[-1])
    if mode == "record" and not any(verdict.mode or verdict.errors for verdict in verdicts):
        show_notice(Notice("note", "nothing was recorded, since no member of these cases calls a model"))
    passed = sum(verdict.passed for verdict in verdicts)
    say(f"\n{passed} passed, {len(verdicts) - passed} failed")
    suite = f"{plan.folder.resolve().name}/{path.name}"
    for kind, report in write_reports(output or path.with_name(SESSIONS_FOLDER), suite, verdicts).items():
        say(one_line(f"{kind + ':':<9} {report}"))
    return 0 if passed == len(verdicts) else 1


def _show(verdict: Verdict) -> None:
    mark = styled("PASS", "green", sys.stdout) if verdict.passed else styled("FAIL", "red", sys.stdout)
    facts = [f"{verdict.seconds:.1f} s"]
    if not verdict.errors:
        turns = verdict.result.turns
        facts += [f"{turns:,} turn{'' if turns == 1 else 's'}", f"{verdict.result.tokens:,} tokens"]
        facts += [_MODES[verdict.mode]] if verdict.mode else []
    say(f"{mark}  {one_line(verdict.name)}  {styled('(' + ', '.join(facts) + ')', 'dim', sys.stdout)}")
    for line in verdict.explanation():
        say("      " + printable(line).replace("\n", "\n        "))
