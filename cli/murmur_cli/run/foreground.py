"""Runs a session in the foreground: the lines on stdout, the progress on stderr, and the exit code."""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from murmur.manifest.capsule import Capsule
from murmur.network.advice import PolicyReview
from murmur.sandbox.recorded import RecordedSandbox
from murmur.session.launch import LaunchOptions
from murmur.session.standalone import PortOptions, StandaloneSession, launch_standalone
from murmur.tasks.outcome import Outcome
from murmur.text import compact_json
from murmur.trace.events import Event, TaskEnd
from murmur.trace.writer import Observer
from murmur_cli.asking import Asker
from murmur_cli.exit_summary import ModelUse, show_denials, show_exit_summary
from murmur_cli.run.progress import Progress
from murmur_cli.signals import Stopper
from murmur_cli.terminal import one_line, print_err, print_out, printable, show_error, show_notice


@dataclass(frozen=True)
class Display:
    """What a foreground run prints. With `live`, it shows its progress on stderr."""

    as_json: bool = False
    verbose: bool = False
    result_json: bool = False
    live: bool = field(default_factory=lambda: sys.stderr.isatty())
    announce: bool = True  # the session's id and URL
    advise: bool = True  # on denials
    asks: bool = False  # before each
    on_ready: Callable[[Path], object] = lambda _: None  # given the session's folder, once its sandbox is up


class _LastTask:
    """The trace observer that keeps the end of the latest task."""

    end = TaskEnd()

    def __call__(self, event: Event) -> None:
        if isinstance(event, TaskEnd):
            self.end = event


async def run_foreground(
    capsule: Capsule,
    options: LaunchOptions,
    port: PortOptions,
    display: Display,
    stopper: Stopper,
    observers: Sequence[Observer] = (),
) -> int:
    """Launches a capsule, runs its session to the end, and returns the exit code."""
    review, use, last_task = PolicyReview(), ModelUse(), _LastTask()
    watching: list[Observer] = [review, use, last_task, *([Progress()] if display.live else []), *observers]
    asker = Asker() if display.asks else None
    options = replace(options, approver=asker)
    async with launch_standalone(capsule, options, port, show_notice, watching) as launched:
        session = launched.session
        stopper.on_stop = launched.stop
        if asker:
            asker.session_id = session.sandbox.layout.session_id
        if display.announce:
            _announce(launched, display)
        outcome = await launched.run(lambda: display.on_ready(session.sandbox.layout.folder))
    if display.live and outcome.answer:
        print_err(f"\n{printable(outcome.answer.strip())}\n")
    if display.advise:
        show_denials(review, as_flags=not capsule.document.text)
        use.show_refusals()
    if outcome.error:
        show_error(outcome.error)
    show_exit_summary(session.sandbox.workspace)
    if display.result_json:
        done_check = {"done_check": last_task.end.done_check} if last_task.end.done_check else {}
        print_out(json.dumps(_result(session.sandbox, outcome, use.usd) | done_check, separators=(",", ":")))
    elif not display.as_json:
        print_out(f"status:  {outcome.status}")
    if outcome.status == "ok" or (session.sleeps and (stopper.received or outcome.status == "canceled")):
        return 0
    return stopper.exit_code if outcome.status == "canceled" else 1


def _result(sandbox: RecordedSandbox, outcome: Outcome, usd: float | None) -> dict[str, Any]:
    """What `--result-json` prints: how the last task ended, and the whole session's totals."""
    error, counts, mask = outcome.error, sandbox.recorder.session.counts, sandbox.secrets.mask_json
    return {
        "session_id": sandbox.layout.session_id,
        "workdir": str(sandbox.layout.folder),
        "status": outcome.status,
        "answer": mask(outcome.answer),
        "error": error and {"code": error.code, "message": mask(error.message), "hint": mask(error.hint)},
        **{name: counts[name] for name in ("turns", "input_tokens", "output_tokens", "tool_calls")},
        "cost_usd": usd and round(usd, 9),
    }


def _announce(launched: StandaloneSession, display: Display) -> None:
    sandbox, agent = launched.session.sandbox, launched.session.agent
    manifest, layout = sandbox.capsule.manifest, sandbox.layout
    if display.as_json:
        print_out(compact_json(asdict(launched.entry)).decode())
    if display.as_json or display.result_json:
        return
    lines = [f"murmur: url {launched.entry.url}", f"session: {layout.session_id}"]
    if display.verbose:
        external, choice = manifest.external_agent, manifest.inference and manifest.inference.choice
        works = f"agent: {external.name}" if external else f"driver: {choice.artifact if choice else 'none'}"
        lines += [
            f"workdir: {layout.folder}",
            f"manifest: {manifest.name} v{manifest.version}",
            f"{works} ({agent.model})" if agent.model else works,
            *([f"skills: {agent.skills} installed"] if agent.skills else []),
        ]
    print_out("\n".join(map(one_line, lines)))
