"""`mur run --attempts`: the progress on stderr, the table or the JSON on stdout, and the exit code."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from murmur.agent.checks import NOT_FOUND, Check
from murmur.errors import MurError, Notice
from murmur.file_names import name_list
from murmur.manifest.capsule import Capsule
from murmur.network.advice import PolicyReview
from murmur.progress import Work, working
from murmur.session.attempt import CHECK_LOG, Attempt, AttemptResult
from murmur.session.best_of import best, deciding_field, run_attempts
from murmur.session.first_task import task_from_argument, task_from_file
from murmur.session.launch import LaunchOptions
from murmur.text import shorten
from murmur.trace import events
from murmur.workspace.layout import LOGS_FOLDER
from murmur_cli.exit_summary import ModelUse, show_denials
from murmur_cli.run.foreground import Display
from murmur_cli.run.progress import last_lines
from murmur_cli.signals import Stopper
from murmur_cli.terminal import one_line, print_err, print_out, show_error, show_notice, styled
from murmur_cli.wording import NONE, counted, dollars, duration, in_columns, session_arguments

_COLUMNS = ("#", "SESSION", "STATUS", "CHECK", "TOKENS", "COST", "TIME", "LINES", "BRANCH")
_ADVANTAGES: dict[str | None, str] = {
    "lines": ", with the smallest change",
    "cost": ", as the cheapest of those with the smallest change",
}


def attempt_task(capsule: Capsule, options: LaunchOptions, count: int, check: Check | None, display: Display) -> int:
    """Runs the attempts, prints how each went, and returns the exit code."""
    workdir = options.workspace.folder
    assert workdir
    task = task_from_file(workdir, capsule.folder) if options.task is None else task_from_argument(options.task)
    if not task:
        raise MurError("E-RUN-007", "there is no task to attempt", "pass --task")
    stopper, stop, progress = Stopper(), asyncio.Event(), _Progress(count, live=display.live)
    stopper.on_stop = stop.set

    async def run() -> int:
        attempt = Attempt(task, workdir, check, options.system_prompt)
        with working(show_notice, "running", progress.work):
            results = await run_attempts(capsule, attempt, count, progress, stop)
        show_denials(progress.review, as_flags=not capsule.document.text)
        progress.use.show_refusals()
        _show_failures(results)
        if display.as_json or display.result_json:
            print_out(json.dumps(_json(results), separators=(",", ":")))
        else:
            for line in (*_table(results), "", *_conclusion(results, workdir)):
                print_out(one_line(line))
        return stopper.exit_code if stopper.received else 0 if best(results) else 1

    if count > 1 and (shared := [mount.source for mount in capsule.manifest.sandbox.mounts if mount.writable]):
        show_notice(Notice("warning", f"the attempts share what is mounted writable: {', '.join(shared)}"))
    return stopper.run(run())


class _Progress:
    """The `AttemptsObserver` that prints what happens. What all the attempts have to say is said once."""

    def __init__(self, count: int, *, live: bool) -> None:
        self.work = Work("attempt", count)
        self.review, self.use = PolicyReview(), ModelUse()
        self._live = live
        self._shown: set[Notice] = set()

    def on_notice(self, number: int, notice: Notice) -> None:
        if notice.level == "progress":
            if number == 1 or notice.work:  # work of one title shares a bar
                show_notice(notice)
        elif notice not in self._shown:
            self._shown.add(notice)
            show_notice(notice)

    def on_event(self, number: int, event: events.Event) -> None:
        self.review(event)
        self.use(event)
        match event:
            case events.SessionStart():
                self._say(number, f"started as {event.session_id[-8:]}")
            case events.Inference(origin=None) if self._live:
                for call in event.calls or ():
                    self._say(number, f"turn {event.turn}  {shorten(call, 100)}", "dim")
            case events.DoneCheck(reopened=True) if self._live:
                self._say(number, "the done check failed, so the task is reopened", "yellow")

    def on_result(self, number: int, result: AttemptResult) -> None:
        self.work.done += 1
        verdict = "passed" if result.passed else "was stopped" if result.status == "canceled" else "did not pass"
        self._say(number, verdict, "green" if result.passed else "red")

    def _say(self, number: int, text: str, style: str | None = None) -> None:
        text = one_line(text)
        print_err(f"{styled(f'attempt {number}', 'bold')}  {styled(text, style) if style else text}")


def _show_failures(results: Sequence[AttemptResult]) -> None:
    """Prints each error once, and the end of the output of each check that failed."""
    errors = defaultdict[tuple[str, str, str | None], list[str]](list)
    for number, result in enumerate(results, 1):
        if error := result.error:
            errors[error.code, error.message, error.hint].append(str(number))
        if result.folder and result.check and result.check.status in ("fail", "timed_out"):
            ending = "timed out" if result.check.exit_code is None else f"exited with {result.check.exit_code}"
            log = f"; see {result.folder / LOGS_FOLDER / CHECK_LOG}.log" if result.check.output else ""
            show_notice(Notice("note", f"the check of attempt {number} {ending}{log}"))
            for line in last_lines(result.check.output):
                print_err(styled(f"  {line}", "dim"))
    if any(result.check and result.check.exit_code == NOT_FOUND for result in results):
        fix = "the sandbox has none of your own programs: add the command that installs it to sandbox.setup.run"
        show_notice(Notice("note", "the check needs a program that it did not find", fix))
    for (code, message, hint), numbers in errors.items():
        show_error(MurError(code, f"attempt{'s' * (len(numbers) > 1)} {', '.join(numbers)}: {message}", hint))


def _table(results: Sequence[AttemptResult]) -> list[str]:
    return in_columns([_COLUMNS, *(_row(number, result) for number, result in enumerate(results, 1))])


def _row(number: int, result: AttemptResult) -> list[str]:
    done_check = {True: "pass", False: "fail", None: NONE}[result.done_check_met]
    return [
        str(number),
        result.session_id[-8:] if result.session_id else NONE,
        result.status,
        result.check.status if result.check else done_check,
        f"{result.tokens:,}",
        NONE if result.cost_usd is None else dollars(result.cost_usd),
        duration(result.seconds * 1000) if result.seconds else NONE,
        f"+{result.lines.added:,} -{result.lines.removed:,}" if result.lines and result.lines.files else NONE,
        result.branch or NONE,
    ]


def _conclusion(results: Sequence[AttemptResult], workdir: Path) -> Iterator[str]:
    if not (winner := best(results)):
        yield "No attempt passed. Your folder is as it was."
        return
    assert winner.session_id
    which, passed = session_arguments(workdir, winner.session_id), [result for result in results if result.passed]
    is_judged = winner.check or winner.done_check_met
    counts = f"{len(passed)} of {counted(len(results), 'attempt')} {'passed' if is_judged else 'finished'}"
    other = best([result for result in passed if result is not winner])
    advantage = _ADVANTAGES.get(deciding_field(winner, other), "") if other and winner.files else ""
    yield f"{counts}. The best is attempt {results.index(winner) + 1}{advantage}."
    if not is_judged:
        yield "Nothing has tested the work: --check takes a command that does."
    if winner.lines and not winner.files:  # without `lines`, its changes are unknown
        yield "It changed no file."
        return
    if winner.files:
        yield f"It changed {name_list(winner.files, 100)}."
    rows = [("  Review it:", f"mur changes {which}"), ("  Take it:", f"mur apply {which}")]
    if other:
        rows.insert(1, ("  Compare:", f"mur changes {(other.session_id or '')[-8:]} {which}"))
    yield from in_columns(rows)


def _json(results: Sequence[AttemptResult]) -> dict[str, Any]:
    winner = best(results)
    return {"best": winner and winner.session_id, "attempts": [_attempt_json(result) for result in results]}


def _attempt_json(result: AttemptResult) -> dict[str, Any]:
    """The keys of `--result-json`, and what only an attempt has."""
    error, check = result.error, result.check
    return {
        "session_id": result.session_id,
        "workdir": result.folder and str(result.folder),
        "status": result.status,
        "answer": result.answer,
        "error": error and {"code": error.code, "message": error.message, "hint": error.hint},
        **{name: getattr(result, name) for name in ("turns", "input_tokens", "output_tokens", "tool_calls")},
        "cost_usd": result.cost_usd,
        **({"done_check": result.done_check} if result.done_check else {}),
        "passed": result.passed,
        "fault": result.fault,
        "check": check and {"status": check.status, "exit_code": check.exit_code, "output": check.output},
        "seconds": result.seconds,
        "lines": result.lines and result.lines._asdict(),
        "branch": result.branch,
    }
