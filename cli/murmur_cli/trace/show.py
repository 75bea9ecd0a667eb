"""`mur trace show`."""

import sys
from collections import deque
from collections.abc import Iterator
from itertools import groupby
from typing import Any, TypeVar

from murmur.network.advice import describe_denial
from murmur.network.hosts import join_authority
from murmur.text import shorten
from murmur.trace import events
from murmur.trace.bodies import select_body
from murmur.trace.summary import Calls, Summary, is_hashed
from murmur_cli.printing import print_json, print_lines
from murmur_cli.terminal import printable, show_notice, write
from murmur_cli.trace import formatting
from murmur_cli.trace.formatting import short_id, turn_name
from murmur_cli.trace.session_json import session_json
from murmur_cli.trace.steps import describe, describe_exit
from murmur_cli.wording import NONE, counted, dollars, duration, heading, labelled, mark, size

E = TypeVar("E", bound=events.Event)
Lines = Iterator[str]

_MODEL_SECTIONS = ("Turns", "Tokens", "Tool calls", "Compaction")  # only zeros in a `murmur.Sandbox` session
_UNSEEN_SECTIONS = ("Shell calls", "Compaction")  # an external agent does these by itself


def print_summary(run: Summary, as_json: bool) -> None:
    if as_json:
        print_json(session_json(run) | {"events": _events_json(run)})
    else:
        print_lines(_sections(run))


def print_body(run: Summary, selector: str, turn: int | None, as_json: bool) -> None:
    sha, body = select_body(run.trace, selector, turn, show_notice)
    if as_json:
        print_json({"sha256": sha, "text": body.decode(errors="replace")})
    else:  # a pipe gets the exact bytes, which a terminal would obey
        write([printable(body.decode(errors="replace")) + "\n" if sys.stdout.isatty() else body])


def _events_json(run: Summary) -> dict[str, Any]:
    kinds = [kind for kind in run.event_counts if kind not in (events.SessionStart, events.SessionEnd)]
    return {kind.event_type: map(events.Event.to_json, run.trace.only(kind)) for kind in kinds}


def _sections(run: Summary) -> Lines:
    """The lines of `show`, section by section. A section with no lines is left out."""
    sections = {
        "Session": _session,
        "Services": _services,
        "Set-up": _setup,
        "Hook failures": _hook_failures,
        "Context": _context,
        "Turns": _turns,
        "Tokens": _tokens,
        "Models": _models,
        "Gateway": _gateway,
        "Wire": _wire,
        "Tool calls": _tool_calls,
        "Skill calls": _skill_calls,
        "Shell calls": _shell_calls,
        "Agent process": _agent_process,
        "Output": _output,
        "File transfers": _file_transfers,
        "Ports": _ports,
        "Second terminals": _terminals,
        "Network": _network,
        "Compaction": _compaction,
        "Reopens": _reopens,
        "Checks": _checks,
        "A2A": _a2a,
        "Tasks": _tasks,
    }
    for index, (name, section) in enumerate(sections.items()):
        if (run.from_api and name in _MODEL_SECTIONS) or (run.start.agent and name in _UNSEEN_SECTIONS):
            continue
        lines = section(run)
        if (first := next(lines, None)) is not None:
            yield from [""] * bool(index) + [heading(name), first]
            yield from lines


def _each(run: Summary, kind: type[E]) -> Iterator[E]:
    return run.trace.only(kind) if run.count(kind) else iter(())


def _session(run: Summary) -> Lines:
    start = run.start
    yield labelled("session", run.session_id)
    yield labelled("capsule", start.capsule_name + (f" v{start.capsule_version}" if start.capsule_version else ""))
    if start.agent:
        yield labelled("agent", start.agent)
    yield labelled("model", run.model or NONE)
    yield labelled("status", run.status)
    if run.error:
        yield labelled("error", run.error)
    yield labelled("duration", duration(run.duration_ms))
    yield from (labelled("commits", describe(event)) for event in _each(run, events.Commits))


def _setup(run: Summary) -> Lines:
    for command in _each(run, events.Setup):
        yield f"{mark(not command.exit_code)} {describe(command)}"


def _hook_failures(run: Summary) -> Lines:
    for fault in _each(run, events.HookDispatchError):
        yield f"✗ {fault.hook_name}  {fault.event}  {fault.arm}"


def _context(run: Summary) -> Lines:
    for seed in _each(run, events.ContextSeed):
        sizes = f"{seed.tokens:,} tokens (proposed {seed.proposed_tokens:,}, budget {seed.budget_tokens:,})"
        yield f"{seed.hook_name}  {seed.outcome}  {sizes}"
        if seed.reason:
            yield f"  reason:   {seed.reason}"
        if seed.message_ids:
            yield f"  messages: {', '.join(seed.message_ids)}"


def _turns(run: Summary) -> Lines:
    yield labelled("count", f"{run.turns}  (max: {run.start.max_turns})" if run.start.max_turns else run.turns)
    if run.interrupted_turns:
        yield labelled("cut off", f"{run.interrupted_turns}  (their tokens are those seen until then)")


def _tokens(run: Summary) -> Lines:
    for label, tokens in (("input", run.input_tokens), ("output", run.output_tokens)):
        yield labelled(label, f"{tokens:,}" + (f"  (avg {run.per_turn(tokens):.0f}/turn)" if run.turns else ""))
    yield labelled("total", f"{run.input_tokens + run.output_tokens:,}")
    if counts := run.provider:
        cache = f"cached {counts.cached:,}, cache write {counts.cache_write:,}"
        yield labelled("provider", f"in {counts.input:,}, out {counts.output:,}, {cache}")
    if run.cost_usd is not None:
        yield labelled("cost", dollars(run.cost_usd))


def _models(run: Summary) -> Lines:
    if [each.model for each in run.models] == [run.model]:
        return
    width = max((len(each.model) for each in run.models), default=0)
    for each in run.models:
        cost = "" if each.cost_usd is None else f"  {dollars(each.cost_usd)}"
        tokens = f"in {each.input_tokens:,}, out {each.output_tokens:,}"
        yield f"{each.model:<{width}}  {counted(each.turns, 'turn')}  {tokens}{cost}"


def _gateway(run: Summary) -> Lines:
    return map(describe, _each(run, events.Gateway))


def _wire(run: Summary) -> Lines:
    first = None
    for turn in filter(is_hashed, _each(run, events.Inference)):
        first = first or turn
        system, tools, response = map(short_id, (turn.system_sha, turn.tools_sha, turn.response_sha))
        hashes = f"system {system}  tools {tools}  response {response}"
        lost = f"  ✗ {turn.lost_messages} lost: the trace lacks an earlier line" if turn.lost_messages else ""
        yield f"{turn_name(turn.turn)}  {hashes}  {len(turn.message_shas or ())} messages{lost}"
    if first:
        yield labelled("bodies", f"mur trace show --body system --turn {first.turn}")


def _tool_calls(run: Summary) -> Lines:
    yield from _call_totals(run.tools)
    if run.tools.reported:
        yield labelled("results", formatting.REPORTED)
    for (_, turn), calls in groupby(_each(run, events.ToolCall), key=lambda call: (call.task_id, call.turn)):
        cells = (_call(call.tool_name, call) + formatting.call_input(call) for call in calls)
        yield f"  {turn_name(turn)}  {'  '.join(cells)}"


def _skill_calls(run: Summary) -> Lines:
    if run.skills.count:
        yield from _call_totals(run.skills)
    for (_, turn), calls in groupby(_each(run, events.SkillCall), key=lambda call: (call.task_id, call.turn)):
        yield f"  {turn_name(turn)}  {'  '.join(_call(call.skill_name, call) for call in calls)}"


def _call(name: str, call: events.ToolCall | events.SkillCall) -> str:
    denial = f" denied by {call.denied_by}" if isinstance(call, events.ToolCall) and call.denied_by else ""
    return f"{name} {formatting.call_outcome(call, ' ')}{denial}"


def _call_totals(calls: Calls) -> Lines:
    unknown = f"{calls.unknown} with no result"
    if calls.success_percent is None:
        yield labelled("count", f"{calls.count}  ({unknown})" if calls.unknown else calls.count)
        return
    parts = f"{calls.ok} ok, {calls.failed} error" + (f", {unknown}" if calls.unknown else "")
    yield labelled("count", f"{calls.count}  ({parts})  success {calls.success_percent:.1f}%")
    yield labelled("latency", f"avg {duration(calls.average_ms)}")


def _shell_calls(run: Summary) -> Lines:
    yield labelled("count", run.shell.count)
    if run.exit_codes:
        codes = (f"{count} failed (exit {code})" if code else f"{count} ok" for code, count in run.exit_codes.items())
        yield labelled("exit codes", ", ".join(codes))
        yield labelled("latency", f"avg {duration(run.shell.average_ms)}")


def _agent_process(run: Summary) -> Lines:
    for process in _each(run, events.Shell) if run.start.agent else ():
        command = shorten(process.command, formatting.INPUT_CHARACTERS)
        yield f"{mark(not process.exit_code)} {command}  {describe_exit(process)}"


def _output(run: Summary) -> Lines:
    for program in _each(run, events.Shell) if run.has_output else ():
        for stream, count in (("stdout", program.stdout_bytes), ("stderr", program.stderr_bytes)):
            yield labelled(stream, size(count) + (f"  mur trace show --body {stream}" if count else ""))


def _file_transfers(run: Summary) -> Lines:
    if run.transfers.count:
        yield from _call_totals(run.transfers)
        yield labelled("size", size(run.transferred_bytes))
        yield from (f"  {describe(transfer)}" for transfer in _each(run, events.FileTransfer))


def _terminals(run: Summary) -> Lines:
    for terminal in _each(run, events.Terminal):
        output = f"  mur trace show --body {terminal.output_sha[:12]}" if terminal.output_sha else ""
        yield describe(terminal) + output


def _services(run: Summary) -> Lines:
    return map(describe, _each(run, events.Service))


def _ports(run: Summary) -> Lines:
    return map(describe, _each(run, events.PortExposed))


def _network(run: Summary) -> Lines:
    if not run.destinations and not run.count(events.Approval):
        return
    allowed = [each for each in run.destinations if each.decision != "denied"]
    yield labelled("allowed", f"{sum(each.count for each in allowed):,}")
    for place in allowed:
        traffic = f"{size(place.bytes_sent)} sent, {size(place.bytes_received)} received"
        outcome = f"failed: {place.error}" if place.error else traffic
        yield f"  → {join_authority(place.host, place.port)}  {outcome}{formatting.times(place.count)}"
    yield from (labelled("decision", describe(event)) for event in _each(run, events.Approval))
    yield labelled("denied", f"{run.denials:,}")
    for place in run.denied:
        yield f"  ✗ {describe_denial(place)}{formatting.times(place.count)}"


def _compaction(run: Summary) -> Lines:
    if last := run.last_compaction:
        sizes = f"{last.tokens_before:,} → {last.tokens_after:,} tokens"
        yield labelled("fired", f"yes  at {turn_name(last.turn)}  ({sizes})")
    else:
        yield labelled("fired", "no")
    for each in _each(run, events.CompactionDeclined):
        yield labelled("declined", f"at {turn_name(each.turn)}  ({each.tokens:,} tokens)  {each.reason}")


def _reopens(run: Summary) -> Lines:
    for reopen in _each(run, events.TaskReopened):
        yield f"reopen {reopen.reopen_number}  by {reopen.hook_name}  “{shorten(reopen.reason, 80)}”"


def _checks(run: Summary) -> Lines:
    yield from (labelled("done check", describe(event)) for event in _each(run, events.DoneCheck))
    yield from (labelled("check", describe(event)) for event in _each(run, events.Check))


def _a2a(run: Summary) -> Lines:
    received, sent = run.count(events.A2aTaskReceived), run.count(events.A2aSend)
    if received or sent:
        yield labelled("received", counted(received, "task"))
        yield labelled("sent", counted(sent, "message"))
        yield from (f"  → {peer}" for peer in dict.fromkeys(each.peer_url for each in _each(run, events.A2aSend)))


def _tasks(run: Summary) -> Lines:
    started, ended = run.count(events.TaskStart), run.count(events.TaskEnd)
    if max(started, ended) < 2:
        return
    for number, task in enumerate(_each(run, events.TaskEnd), 1):
        spent = f"turns: {task.turns}  in: {task.input_tokens:,}  out: {task.output_tokens:,}"
        yield f"task {number}  {short_id(task.task_id)}  {spent}  {task.exit_status}  {duration(task.duration_ms)}"
    if started > ended and not run.finished:
        (unfinished,) = deque(_each(run, events.TaskStart), maxlen=1)
        yield f"task {started}  {short_id(unfinished.task_id)}  {run.status}"
