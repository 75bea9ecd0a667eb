"""Prints what `mur doctor` finds."""

import sys
from pathlib import Path

from murmur.upkeep.doctor import run_checks
from murmur_cli.terminal import one_line, say, styled

_COLOURS = {"ok": "green", "note": "cyan", "warning": "yellow", "failed": "red"}


async def check_up(path: Path | None, *, env_file: bool) -> int:
    findings = await run_checks(path, env_file=env_file)
    for finding in findings:
        verdict = styled(f"{finding.verdict:<8}", _COLOURS[finding.verdict], sys.stdout)
        say(f"{verdict} {finding.subject:<9} {one_line(finding.message)}")
        if finding.fix:
            say(f"{'':<18} {'fix' if finding.verdict == 'failed' else 'hint'}: {one_line(finding.fix)}")
    failures = sum(finding.verdict == "failed" for finding in findings)
    say(f"\n{failures} to fix." if failures else "\nNothing to fix.")
    return int(failures > 0)
