"""`mur trace steps`."""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from murmur.network.advice import describe_denial, describe_place
from murmur.text import shorten
from murmur.trace import events
from murmur.trace.reader import follow_events, is_running
from murmur.trace.steps import Step, live_steps, steps
from murmur.trace.summary import Summary, summarize
from murmur_cli.printing import print_json, print_lines
from murmur_cli.terminal import write
from murmur_cli.trace import formatting
from murmur_cli.wording import NONE, counted, duration, mark

_DECISIONS = {
    "once": "allowed once",
    "session": "allowed for the session",
    "always": "allowed always",
    "no": "✗ declined",
    "unanswered": "✗ no answer",
}


def print_steps(path: Path, verbose: bool, as_json: bool) -> None:
    run = summarize(path)
    if as_json:
        print_json({"session_id": run.session_id, "status": run.status, "steps": map(_json, steps(run.trace))})
    elif run.start.event_id is None:
        print_lines(_flat(run, verbose))
    else:
        title = f"Session {run.session_id}  ({_counts(run)})"
        print_lines(chain([title], _tree(steps(run.trace), verbose)))


def follow_steps(path: Path, verbose: bool, as_json: bool) -> None:
    arriving = live_steps(follow_events(path))
    running = is_running(path)
    if as_json:
        if not running:
            summarize(path)  # refuses what is not a trace
        write(json.dumps(_json(step)) + "\n" if step else None for step in arriving)
    elif running:
        title = f"Session {path.absolute().parent.name}  (running)"
        print_lines(chain([title], _tree(arriving, verbose), _status_lines(path)))
    else:
        print_steps(path, verbose, as_json)


def describe(event: events.Event) -> str:
    """The text that follows an event's type in its row."""
    match event:
        case events.ToolCall(tool_name=name) | events.SkillCall(skill_name=name):
            return f"{name}  {formatting.call_outcome(event, '  ')}"
        case events.Shell():
            return f"{event.binary or NONE}  {describe_exit(event)}"
        case events.Gateway():
            return f"{'✗ ' * (event.decision != 'removed')}{event.decision}  {event.route}: {event.reason}"
        case events.Setup():
            return f"{shorten(event.command, 80)}  exit {event.exit_code}  {duration(event.duration_ms)}"
        case events.Service(state="ready"):
            return f"{event.name}  {event.image}  ready after {duration(event.duration_ms)}"
        case events.Service():
            ending = "was lost" if event.exit_code is None else f"exit {event.exit_code}"
            return f"✗ {event.name}  {event.image}  {'out of memory' if event.oom_killed else ending}"
        case events.FileTransfer():
            outcome = f"✗ {event.error}" if event.error else f"{formatting.transfer_size(event)}  ✓"
            path = shorten(event.path, formatting.INPUT_CHARACTERS)
            return f"{event.operation}  {path}  {duration(event.duration_ms)}  {outcome}"
        case events.PortExposed():
            return f"{event.port} → host port {event.host_port}"
        case events.Terminal():
            ending = "cut off" if event.exit_code is None else f"exit {event.exit_code}"
            outcome = f"  {ending}  {duration(event.duration_ms)}" if event.state == "closed" else ""
            return f"{event.state}  {shorten(event.command, formatting.INPUT_CHARACTERS)}{outcome}"
        case events.Network(decision="denied"):
            return f"✗ denied  {describe_denial(event)}{formatting.times(event.count)}"
        case events.Network():
            outcome = f"✗ {event.error}" if event.error else str(event.status or "")
            return f"{describe_place(event)}  {outcome}".rstrip() + formatting.times(event.count)
        case events.Approval():
            return f"{_DECISIONS.get(event.decision, event.decision)}  {event.entry}"
        case events.Inference():
            return f"{event.origin}  {event.input_tokens:,} in, {event.output_tokens:,} out"
        case events.ContextSeed():
            return f"{event.hook_name}  {event.outcome}  {event.tokens:,} tokens"
        case events.Compaction():
            return f"{event.tokens_before:,} → {event.tokens_after:,} tokens"
        case events.CompactionDeclined():
            return f"{event.tokens:,} tokens  {event.reason}"
        case events.HookDispatchError():
            return f"✗ {event.hook_name}  {event.event}  {event.arm}"
        case events.HookReport():
            return event.hook_name
        case events.TaskReopened():
            return f"by {event.hook_name}  “{shorten(event.reason, 80)}”"
        case events.CheckRun():
            ending = event.outcome.replace("_", " ") if event.exit_code is None else f"exit {event.exit_code}"
            reopened = "  reopened" if isinstance(event, events.DoneCheck) and event.reopened else ""
            command = shorten(event.command, 80)
            return f"{mark(event.passed)} {command}  {ending}  {duration(event.duration_ms)}{reopened}"
        case events.Commits():
            return f"✗ {event.error}" if event.error else "  ".join(event.branches)
        case events.A2aSend():
            return event.peer_url
    return ""


def describe_exit(command: events.Shell) -> str:
    flags = [name.replace("_", " ") for name in ("timed_out", "oom_killed", "stopped") if getattr(command, name)]
    return "  ".join([f"exit {command.exit_code}", duration(command.duration_ms), *flags])


def _json(step: Step) -> dict[str, Any]:
    return {"depth": step.depth, **step.event.to_json()}


def _counts(run: Summary) -> str:
    if run.from_api:
        return f"{counted(run.shell.count, 'command')}, {counted(run.transfers.count, 'file transfer')}"
    return f"{counted(run.count(events.TaskStart), 'task')}, {counted(run.turns, 'turn')}"


def _status_lines(path: Path) -> Iterator[str]:
    run = summarize(path)
    yield ""
    yield f"{run.status}  ({_counts(run)}, {duration(run.duration_ms)})" + (f"  {run.error}" if run.error else "")


def _tree(tree: Iterator[Step | None], verbose: bool) -> Iterator[str | None]:
    from_api, turn = False, None
    for step in tree:
        if step is None:
            yield None
        elif isinstance(step.event, events.TaskStart):
            from_api = step.event.source == "api"
            title = f"  “{shorten(step.event.title, 80)}”" if verbose and step.event.title else ""
            yield from ("", f"task {formatting.short_id(step.event.task_id)}{title}")
        elif not _is_routine(step.event):
            turn = step.event.turn if isinstance(step.event, events.Inference) and not step.event.origin else turn
            yield "  " * step.depth + (_api_row(step.event) if from_api else _row(step, turn, verbose))


def _is_routine(event: events.Event) -> bool:
    """Whether it is an allowed connection, or an allowed request that only reads."""
    return isinstance(event, events.Network) and event.decision != "denied" and event.method in (None, "GET", "HEAD")


def _row(step: Step, turn_above: int | None, verbose: bool) -> str:
    event = step.event
    if isinstance(event, events.Inference) and not event.origin:
        decision = "cut off" if event.interrupted else event.decision
        model = f"  ({event.model})" if event.model else ""
        return f"{formatting.turn_name(event.turn)}  {decision}  {event.tool_name or ''}".rstrip() + model
    row = f"{'agent' if step.is_agent_process else event.event_type:<10} {describe(event)}"
    if isinstance(event, events.ToolCall) and event.reported and event.turn != turn_above:  # as --follow meets them
        row += f"  (of {formatting.turn_name(event.turn)})"
    if verbose and isinstance(event, events.ToolCall):
        return row + formatting.call_input(event)
    if verbose and isinstance(event, events.Shell) and event.turn is None:  # no tool call has shown its command
        return f"{row}  {shorten(event.command, formatting.INPUT_CHARACTERS)}"
    return row


def _api_row(event: events.Event) -> str:
    """A row of a `murmur.Sandbox` session. It always has the command, since there is no turn to tell rows apart by."""
    command = f"  {shorten(event.command, formatting.INPUT_CHARACTERS)}" if isinstance(event, events.Shell) else ""
    return f"{event.event_type:<{len(events.FileTransfer.event_type)}} {describe(event)}{command}"


def _flat(run: Summary, verbose: bool) -> Iterator[str]:
    """The steps of a trace with no event ids: a row for each turn, with its first call."""
    yield from (f"Session {run.session_id}  ({counted(run.turns, 'turn')})", "")
    width = max([12, *(len(turn.tool_name or "") + 2 for turn in run.trace.only(events.Inference))])
    for turn, call in _first_calls(run):
        row = f"  {NONE if turn.turn is None else turn.turn:<2} {turn.decision:<12} {turn.tool_name or NONE:<{width}}"
        yield row + (duration(call.duration_ms) + formatting.call_input(call) * verbose if call else NONE)
    yield ""


def _first_calls(run: Summary) -> Iterator[tuple[events.Inference, events.ToolCall | None]]:
    turn, call = None, None
    for event in run.trace.only(events.Inference, events.ToolCall):
        if isinstance(event, events.ToolCall):
            call = call or event
        elif isinstance(event, events.Inference) and not event.origin:
            if turn:
                yield turn, call
            turn, call = event, None
    if turn:
        yield turn, call
