"""A session's totals, from one pass over its trace in constant memory."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from murmur.errors import MurError
from murmur.trace import events
from murmur.trace.reader import Trace

MAX_DESTINATIONS = 1000  # each of allowed and denied; after that, new ones are folded under "*"
MAX_MODELS = 100  # an agent names them, and further ones are folded under "*" too


@dataclass(frozen=True)
class Calls:
    """The totals for one kind of call, such as tool calls or commands."""

    count: int
    ok: int
    failed: int
    total_ms: int
    reported: int = 0  # those whose result only an external agent saw
    unknown: int = 0  # those of them that it sent no result for, which are neither ok nor failed

    @property
    def success_percent(self) -> float | None:
        return 100 * self.ok / (self.ok + self.failed) if self.ok + self.failed else None

    @property
    def average_ms(self) -> int | None:
        return self.total_ms // (self.ok + self.failed) if self.ok + self.failed else None


@dataclass(frozen=True)
class ProviderCounts:
    """The sums of the token counts that the provider itself reported."""

    input: int
    output: int
    cached: int
    cache_write: int


@dataclass(frozen=True)
class ModelTotals:
    """What an external agent asked of one model."""

    model: str
    turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None


@dataclass(frozen=True)
class Summary:
    """One session's status and totals, which every `mur trace` command starts from."""

    trace: Trace
    start: events.SessionStart
    finished: bool
    status: str
    error: str | None
    duration_ms: int | None
    turns: int
    input_tokens: int
    output_tokens: int
    provider: ProviderCounts | None
    cost_usd: float | None
    models: tuple[ModelTotals, ...]  # those that an external agent asked for, by their tokens, the most first
    interrupted_turns: int
    gateway: Mapping[str, int]  # its events, by their decision
    tools: Calls
    skills: Calls
    shell: Calls
    exit_codes: Mapping[int, int]
    transfers: Calls
    transferred_bytes: int
    destinations: tuple[events.Network, ...]  # one for each place and verdict, with its sums
    last_compaction: events.Compaction | None
    has_hashes: bool
    has_output: bool  # that of the program of `mur exec` is stored
    from_api: bool  # a Python program made the calls, through `murmur.Sandbox`
    event_counts: Mapping[type[events.Event], int]

    @property
    def session_id(self) -> str:
        return self.start.session_id or self.trace.path.absolute().parent.name

    @property
    def model(self) -> str | None:
        """The manifest's model or, if that names none, the one that the agent used most."""
        return self.start.model or next((each.model for each in self.models), None)

    @property
    def denied(self) -> list[events.Network]:
        return [each for each in self.destinations if each.decision == "denied"]

    @property
    def denials(self) -> int:
        return sum(each.count for each in self.denied)

    def count(self, kind: type[events.Event]) -> int:
        return self.event_counts.get(kind, 0)

    def per_turn(self, tokens: int) -> float | None:
        return tokens / self.turns if self.turns else None


def summarize(path: Path) -> Summary:
    """Reads a whole trace, and returns its summary. Raises MurError if it is not a valid trace.

    Every line is checked, so a later pass over `Summary.trace` meets no error halfway through printing.
    """
    trace, totals = Trace.at(path), _Totals()
    for _, event in trace.located():
        totals.add(event)
    if totals.start is None:
        if trace.running:
            raise MurError("E-TRC-001", f"{path} has no events yet", "its session is starting; try again")
        problem = "has no session_start event" if trace.size else "is empty"
        raise MurError("E-TRC-001", f"{path} {problem}", "it is not a trace, or its session never started")
    return totals.summary(trace, totals.start)


class _Totals:
    """Adds up a trace's events, one at a time."""

    def __init__(self) -> None:
        self.start: events.SessionStart | None = None
        self._end: events.SessionEnd | None = None
        self._first_time: int | None = None
        self._last_time = 0
        self._counts: Counter[type[events.Event]] = Counter()
        self._sums: Counter[str] = Counter()
        self._provider: Counter[str] = Counter()
        self._calls: dict[type[events.Event], Counter[str]] = defaultdict(Counter)
        self._exit_codes: Counter[int] = Counter()
        self._cost: float | None = None
        self._models: dict[str, ModelTotals] = {}
        self._gateway: Counter[str] = Counter()
        self._from_api = False
        self._compaction: events.Compaction | None = None
        self._allowed: dict[object, events.Network] = {}
        self._denied: dict[object, events.Network] = {}

    def add(self, event: events.Event) -> None:
        self._counts[type(event)] += 1
        if event.timestamp is not None:
            self._first_time = event.timestamp if self._first_time is None else self._first_time
            self._last_time = max(self._last_time, event.timestamp)
        match event:
            case events.Inference():
                self._add_inference(event)
            case events.ToolCall():
                self._calls[events.ToolCall].update(reported=event.reported, unknown=not event.has_result)
                if event.has_result:
                    self._add_call(event, event.status == "ok")
            case events.SkillCall():
                self._add_call(event, event.status == "ok")
            case events.Gateway():
                self._gateway[event.decision] += 1
            case events.Shell():
                code = 0 if event.stopped else event.exit_code
                self._add_call(event, code == 0)
                self._exit_codes[code] += 1
                self._sums["outputs"] += bool(event.stdout_sha)
            case events.FileTransfer():
                self._add_call(event, not event.error)
                self._sums["transferred"] += event.size_bytes
            case events.TaskStart(source="api"):
                self._from_api = True
            case events.Network():
                _add_connection(self._denied if event.decision == "denied" else self._allowed, event)
            case events.Compaction():
                self._compaction = event
            case events.SessionStart():  # older traces have a pair for each task, with running totals
                self.start, self._end = event, None
            case events.SessionEnd():
                self._end = event

    def summary(self, trace: Trace, start: events.SessionStart) -> Summary:
        end = self._end or self._end_so_far(trace.running)
        provider = self._provider
        return Summary(
            trace=trace,
            start=start,
            finished=self._end is not None,
            status=end.exit_status,
            error=end.error,
            duration_ms=end.duration_ms if self._end or self._first_time is not None else None,
            turns=end.total_turns,
            input_tokens=end.total_input_tokens,
            output_tokens=end.total_output_tokens,
            provider=ProviderCounts(**provider) if provider else None,
            cost_usd=None if self._cost is None else round(self._cost, 9),
            models=tuple(sorted(self._models.values(), key=lambda each: -each.input_tokens - each.output_tokens)),
            interrupted_turns=self._sums["interrupted"],
            gateway=self._gateway,
            tools=self._calls_of(events.ToolCall, end.total_tool_calls),
            skills=self._calls_of(events.SkillCall, self._counts[events.SkillCall]),
            shell=self._calls_of(events.Shell, end.total_shell_calls),
            exit_codes=dict(sorted(self._exit_codes.items())),
            transfers=self._calls_of(events.FileTransfer, self._counts[events.FileTransfer]),
            transferred_bytes=self._sums["transferred"],
            destinations=(*self._allowed.values(), *self._denied.values()),
            last_compaction=self._compaction,
            has_hashes=bool(self._sums["hashed"]),
            has_output=bool(self._sums["outputs"]),
            from_api=self._from_api,
            event_counts=self._counts,
        )

    def _add_inference(self, event: events.Inference) -> None:
        self._sums["input"] += event.input_tokens
        self._sums["output"] += event.output_tokens
        self._sums["turns"] += not event.origin
        self._sums["hashed"] += is_hashed(event)
        self._sums["interrupted"] += event.interrupted
        if event.model and not event.origin:
            _add_turn(self._models, event.model, event)
        if event.cost_usd is not None:
            self._cost = (self._cost or 0) + event.cost_usd
        counts = (event.input_tokens_actual, event.output_tokens_actual, event.cached_tokens, event.cache_write_tokens)
        if counts != (None,) * 4:
            for name, count in zip(("input", "output", "cached", "cache_write"), counts, strict=True):
                self._provider[name] += count or 0

    def _add_call(
        self, event: events.ToolCall | events.SkillCall | events.Shell | events.FileTransfer, ok: bool
    ) -> None:
        calls = self._calls[type(event)]
        calls["ok" if ok else "failed"] += 1
        calls["ms"] += event.duration_ms

    def _calls_of(self, kind: type[events.Event], count: int) -> Calls:
        calls = self._calls[kind]
        return Calls(count, calls["ok"], calls["failed"], calls["ms"], int(calls["reported"]), int(calls["unknown"]))

    def _end_so_far(self, running: bool) -> events.SessionEnd:
        """The `session_end` that a trace without one would have now."""
        until = time.time_ns() // 1_000_000 if running else self._last_time
        return events.SessionEnd(
            total_turns=self._sums["turns"],
            total_input_tokens=self._sums["input"],
            total_output_tokens=self._sums["output"],
            total_tool_calls=self._counts[events.ToolCall],
            total_shell_calls=self._counts[events.Shell],
            duration_ms=max(0, until - (self._first_time or 0)),
            exit_status="running" if running else "interrupted",
        )


def is_hashed(turn: events.Inference) -> bool:
    """Whether this is a turn of the agent's, and not a hook's call, and has the hashes of its request."""
    return not turn.origin and bool(turn.system_sha or turn.tools_sha or turn.response_sha or turn.message_shas)


def _add_turn(models: dict[str, ModelTotals], model: str, turn: events.Inference) -> None:
    """Adds a turn to the sums for its model."""
    model = model if model in models or len(models) < MAX_MODELS else "*"
    sums = models.get(model) or ModelTotals(model)
    cost = sums.cost_usd if turn.cost_usd is None else round((sums.cost_usd or 0) + turn.cost_usd, 9)
    tokens = sums.input_tokens + turn.input_tokens, sums.output_tokens + turn.output_tokens
    models[model] = ModelTotals(model, sums.turns + 1, *tokens, cost)


def _add_connection(destinations: dict[object, events.Network], event: events.Network) -> None:
    """Adds a connection to the sums for its destination."""
    event = event if event.decision == "denied" else event.without_request()
    key: object = (event.host, event.port, event.reason, event.error, event.method, event.path)
    if key not in destinations and len(destinations) >= MAX_DESTINATIONS:
        key, event = (
            "*",
            replace(event.without_request(), host="*", port=None, rule=None, reason="other places", error=None),
        )
    if earlier := destinations.get(key):
        event = earlier.plus(event)
    destinations[key] = event
