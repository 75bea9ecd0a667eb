"""A session's steps as the rows of the page, each with its place on the time axis."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Literal

from murmur.network.advice import describe_denial, describe_place
from murmur.text import compact_json, shorten
from murmur.trace import events
from murmur.trace.deltas import PrefixIndex
from murmur.trace.steps import Step, steps
from murmur.trace.summary import Summary
from murmur_cli.trace import formatting
from murmur_cli.trace.steps import describe
from murmur_cli.wording import dollars, size

MAX_STEPS = 5000  # each is a row of the page, which must stay quick to open
MAX_TEXT_CHARACTERS = 100_000
TITLE_CHARACTERS = 200

_HIDDEN_FIELDS = {
    "event_type",
    "event_id",
    "parent_id",
    "session_id",
    "timestamp",
    "turn",
    "task_id",
    "calls",
    "command",
}
_HIDDEN_FIELDS |= {"input", "output", "message_ids", "message_shas", "title"}


@dataclass(frozen=True)
class Row:
    """One step as the page's script draws it."""

    kind: Literal["task", "turn", "agent", "command", "tool", "file", "network", "other"]
    title: str
    note: str = ""
    problem: Literal["denied", "failed"] | None = None
    depth: int = 0
    turn: int | None = None
    start: int = 0  # milliseconds into the session
    end: int = 0
    tokens: tuple[int, int | None, int] | None = None  # input, how many of those were cached, output
    facts: tuple[tuple[str, str], ...] = ()
    texts: tuple[tuple[str, str], ...] = ()
    bodies: tuple[tuple[str, str], ...] = ()  # a label and a hash


def timeline(run: Summary) -> tuple[list[Row], bool]:
    """A session's rows, and whether it had more steps than a page takes."""
    remaining = steps(run.trace)
    rows = list(_RowBuilder(run).rows(islice(remaining, MAX_STEPS)))
    # A denial is written before the command that caused it ends. Here it belongs after that command's start.
    ordered: list[Row] = []
    for (_, have_children), siblings in groupby(rows, key=lambda row: (row.depth, row.kind in ("task", "turn"))):
        group = list(siblings)
        ordered += group if have_children else _siblings_by_start(group)
    return _by_start(ordered) if run.start.agent else ordered, any(remaining)


def _siblings_by_start(rows: Iterable[Row]) -> list[Row]:
    """Tool calls keep their order: an external agent's begin together, and only rounding sets their starts apart."""
    keyed, latest_call = [], 0
    for row in rows:
        if row.kind == "tool":
            latest_call = max(latest_call, row.start)
        keyed.append((latest_call if row.kind == "tool" else row.start, row))
    return [row for _, row in sorted(keyed, key=lambda pair: pair[0])]


def _by_start(rows: list[Row]) -> list[Row]:
    """The rows, with the steps of each task in the order in which they began. Each keeps its own rows below it.

    They are recorded as they end, so an external agent's process follows its turns, and a slow turn follows quick ones.
    """
    keys: list[tuple[int, int]] = []
    for index, row in enumerate(rows):
        if row.depth == 0:
            keys.append((index, -1))
        else:
            keys.append((keys[-1][0], row.start) if row.depth == 1 else keys[-1])
    return [row for _, row in sorted(zip(keys, rows, strict=True), key=lambda pair: pair[0])]


class _RowBuilder:
    """Turns steps into rows. A tool call and the command that it ran become one row."""

    def __init__(self, run: Summary) -> None:
        self._run = run
        self._origin = next(run.trace.only(events.SessionStart)).timestamp
        self._clock = 0
        self._requests = PrefixIndex()
        tasks = islice(run.trace.only(events.TaskEnd), MAX_STEPS)
        self._task_ends = {task.task_id: task for task in tasks}

    def rows(self, some: Iterator[Step]) -> Iterator[Row]:
        pending: Row | None = None  # a tool call, which the next step may reveal as a command
        for step in some:
            event = step.event
            if pending and isinstance(event, events.Shell) and pending.turn == event.turn:
                shell = _shell(event)
                facts = tuple((dict(pending.facts) | dict(_facts(event))).items())
                texts = shell.texts + tuple(text for text in pending.texts if text[0] == "Output")
                yield replace(
                    shell,
                    depth=pending.depth,
                    turn=pending.turn,
                    start=pending.start,
                    end=pending.end,
                    facts=facts,
                    texts=texts,
                )
                pending = None
                continue
            if pending:
                yield pending
            row = self._placed(self._row(event), step)
            if step.is_agent_process:
                row = replace(row, kind="agent")
            pending = row if isinstance(event, events.ToolCall) and event.status == "ok" and not step.agent else None
            if not pending:
                yield row
        if pending:
            yield pending

    def _placed(self, row: Row, step: Step) -> Row:
        """The row with its depth, its start and end, and its event's fields."""
        event = step.event
        length = getattr(event, "duration_ms", 0)
        if isinstance(event, events.Network) and event.count > 1:
            length = 0  # the sum of many connections, which is no stretch of time
        if event.timestamp is None or self._origin is None:  # an older trace: lay the steps end to end
            start, end = self._clock, self._clock + (length or 0)
        else:
            end = max(0, event.timestamp - self._origin)
            start = min(self._clock, end) if length is None else max(0, end - length)
        self._clock = end
        if isinstance(event, events.ToolCall) and not event.has_result:
            end = start
        if isinstance(event, events.TaskStart):
            ending = self._task_ends.get(event.task_id)
            end = start + ending.duration_ms if ending else max(start, self._run.duration_ms or 0)
        return replace(
            row, depth=step.depth, turn=getattr(event, "turn", None), start=start, end=end, facts=_facts(event)
        )

    def _row(self, event: events.Event) -> Row:
        match event:
            case events.TaskStart():
                return self._task(event)
            case events.Inference():
                return self._turn(event)
            case events.ToolCall():
                return _tool(event)
            case events.SkillCall():
                return Row("tool", f"skill {event.skill_name}", problem=None if event.status == "ok" else "failed")
            case events.Shell():
                return _shell(event)
            case events.Setup():
                row, output = _shell(event), (("Output", event.output),) if event.output else ()
                return replace(row, title=f"set-up  {row.title}", texts=row.texts + output)
            case events.FileTransfer():
                return _file_transfer(event)
            case events.Network():
                return _network(event)
            case events.Gateway():
                return _gateway(event)
            case events.CheckRun():
                return _check(event)
            case events.Terminal(output_sha=sha):
                return Row("other", f"terminal  {describe(event)}", bodies=(("Output", sha),) if sha else ())
        failed = isinstance(event, events.HookDispatchError | events.CompactionDeclined)
        failed |= isinstance(event, events.Service) and event.state != "ready"
        title = f"{event.event_type.replace('_', ' ')}  {describe(event).removeprefix('✗ ')}"
        return Row("other", title, problem="failed" if failed else None)

    def _task(self, start: events.TaskStart) -> Row:
        end = self._task_ends.get(start.task_id)
        return Row(
            "task",
            start.title or f"task {formatting.short_id(start.task_id)}",
            end.exit_status if end else self._run.status,
            problem="failed" if end and end.exit_status != "ok" else None,
            texts=(("Error", end.error),) if end and end.error else (),
            bodies=(("Task", start.text_sha),) if start.text_sha else (),
        )

    def _turn(self, turn: events.Inference) -> Row:
        """The row for a turn.

        It lists only messages that no earlier request began with, or a page would grow with the square of its turns.
        """
        messages = turn.message_shas or ()
        _, known = self._requests.add(turn.event_id, messages)
        named = [
            ("Response", turn.response_sha),
            *((f"Message {index}", sha) for index, sha in enumerate(messages[known:], known)),
            ("System prompt", turn.system_sha),
            ("Tool schemas", turn.tools_sha),
        ]
        notes = [
            turn.model if turn.model != self._run.model and not turn.origin else "",
            "cut off" if turn.interrupted else "" if turn.decision == "tool_call" else turn.decision,
            f"{turn.attempts} attempts" if (turn.attempts or 0) > 1 else "",
            "" if turn.cost_usd is None else dollars(turn.cost_usd),
        ]
        return Row(
            "turn",
            turn.origin or formatting.turn_name(turn.turn),
            " · ".join(filter(None, notes)),
            tokens=(turn.input_tokens, turn.cached_tokens, turn.output_tokens),
            bodies=tuple((label, sha) for label, sha in named if sha),
        )


def _tool(call: events.ToolCall) -> Row:
    given = call.input if isinstance(call.input, str) else json.dumps(call.input, indent=2, ensure_ascii=False)
    texts = [] if call.input is None else [("Input", given)]
    texts += [] if call.output is None else [("Output, as reported" if call.reported else "Output", call.output)]
    note = " ".join(["reported"] * call.reported + [call.status] * (call.status != "ok"))
    return Row(
        "tool",
        call.tool_name + _input_in_title(call),
        note if call.has_result else "no result",
        problem="failed" if call.has_result and call.status != "ok" else None,
        texts=tuple((label, shorten(text, MAX_TEXT_CHARACTERS)) for label, text in texts),
    )


def _input_in_title(call: events.ToolCall) -> str:
    """An external agent's command is given as it was written, since no row of its own follows."""
    match call.input:
        case str(text) | {"command": str(text)} | {"cmd": str(text)} if call.reported:
            return "  " + shorten(text, formatting.INPUT_CHARACTERS)
    return formatting.call_input(call)


def _shell(shell: events.Shell | events.Setup) -> Row:
    has_failed = shell.exit_code and not (isinstance(shell, events.Shell) and shell.stopped)
    ending = "timed out" if shell.timed_out else "out of memory" if shell.oom_killed else f"exit {shell.exit_code}"
    outputs = (("Stdout", shell.stdout_sha), ("Stderr", shell.stderr_sha)) if isinstance(shell, events.Shell) else ()
    return Row(
        "command",
        shorten(shell.command, TITLE_CHARACTERS),
        ending if has_failed else "",
        problem="failed" if has_failed else None,
        texts=(("Command", shorten(shell.command, MAX_TEXT_CHARACTERS)),),
        bodies=tuple((label, sha) for label, sha in outputs if sha),
    )


def _check(check: events.CheckRun) -> Row:
    title = f"{check.event_type.replace('_', ' ')}  {describe(check).lstrip('✓✗ ')}"
    texts = (("Output", check.output),) if check.output else ()
    return Row("command", title, problem=None if check.passed else "failed", texts=texts)


def _gateway(event: events.Gateway) -> Row:
    title = f"{event.route}: {shorten(event.reason, TITLE_CHARACTERS)}"
    problems: dict[str, Literal["denied", "failed"]] = {"refused": "denied", "failed": "failed"}
    return Row("other", title, event.decision, problems.get(event.decision), texts=(("Why", event.reason),))


def _file_transfer(transfer: events.FileTransfer) -> Row:
    title = f"{transfer.operation} {shorten(transfer.path, TITLE_CHARACTERS)}"
    if transfer.error:
        return Row("file", title, transfer.error, "failed")
    return Row("file", title, formatting.transfer_size(transfer))


def _network(event: events.Network) -> Row:
    title = describe_place(event) + formatting.times(event.count)
    if event.decision == "denied":
        return Row("network", title, "denied", "denied", texts=(("Why", describe_denial(event)),))
    if event.error:
        return Row("network", title, event.error, "failed")
    return Row(
        "network", title, f"{event.status or ''}  ↑ {size(event.bytes_sent)}  ↓ {size(event.bytes_received)}".lstrip()
    )


def _facts(event: events.Event) -> tuple[tuple[str, str], ...]:
    hidden = _HIDDEN_FIELDS - {"task_id"} if isinstance(event, events.TaskStart) else _HIDDEN_FIELDS
    shown = ((key, value) for key, value in event.to_json().items() if key not in hidden and value is not None)
    return tuple((key, value if isinstance(value, str) else compact_json(value).decode()) for key, value in shown)
