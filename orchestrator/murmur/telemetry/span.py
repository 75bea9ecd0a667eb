"""A span as a plain value, whether it was made from trace events or read back from Tempo."""

from collections.abc import Mapping
from dataclasses import dataclass, field

SESSION = "capsule.session"
INFERENCE = "capsule.inference"
TOOL_CALL = "capsule.tool_call"
SHELL = "capsule.shell"

Value = str | bool | int | float


@dataclass(frozen=True)
class Service:
    """The capsule that a span came from, as OpenTelemetry's `service.name` and `service.version`."""

    name: str
    version: str


@dataclass(frozen=True, kw_only=True)
class Span:
    """One timed operation, such as a task, a model call or a command.

    Ids are lower-case hex, at their full length. Times are Unix milliseconds.
    """

    name: str
    service: Service
    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    caller_trace_id: str | None = None  # where the parent is, if that is another trace
    start_ms: int
    end_ms: int
    attributes: Mapping[str, Value] = field(default_factory=dict)
    error: str | None = None

    @property
    def duration_ms(self) -> int:
        return self.end_ms - self.start_ms

    @property
    def is_running(self) -> bool:
        """Whether this is the root of a task that has not ended."""
        return self.name == SESSION and "exit_status" not in self.attributes
