"""What `/metrics` shows. It needs no token, so no label names a caller or a host."""

from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

from murmur.tasks.task import State, TaskStatus
from murmur.trace import events
from murmur.trace.writer import Observer

_SECONDS = (0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)


class Metrics:
    """The Prometheus metrics of one server."""

    def __init__(self, max_sessions: int) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Gauge("murmur_sessions_max", "The limit on sessions.", registry=registry).set(max_sessions)
        each = ["capsule"]
        self.sessions = Gauge(
            "murmur_sessions", "Sessions that are starting, working or idle.", each, registry=registry
        )
        self.warm = Gauge("murmur_warm_sandboxes", "Sandboxes that are ready and unused.", each, registry=registry)
        self.open_tasks = Gauge("murmur_tasks_open", "Tasks that are queued or running.", each, registry=registry)
        self.tasks = Counter("murmur_tasks", "Tasks, by how they ended.", [*each, "state"], registry=registry)
        self.task_seconds = Histogram(
            "murmur_task_seconds", "From a task's arrival to its end.", each, registry=registry, buckets=_SECONDS
        )
        self.start_seconds = Histogram(
            "murmur_session_start_seconds",
            "From a message until a sandbox is ready.",
            each,
            registry=registry,
            buckets=_SECONDS,
        )
        self.refusals = Counter("murmur_http_refusals", "Requests turned away.", ["status"], registry=registry)
        self._tokens = Counter("murmur_tokens", "Tokens of model calls.", [*each, "direction"], registry=registry)
        self._events = Counter("murmur_trace_events", "Trace events, by type.", [*each, "type"], registry=registry)

    def add_capsule(self, capsule: str) -> None:
        """Starts a capsule's task counters at 0.

        A counter that first appears at 1 has no rate, so an alert would miss the first failure.
        """
        for state in get_args(State):
            if TaskStatus("", "", state).is_final:
                self.tasks.labels(capsule, state)

    def observer(self, capsule: str) -> Observer:
        """Returns a trace observer that counts a capsule's events and tokens."""

        def observe(event: events.Event) -> None:
            self._events.labels(capsule, event.event_type).inc()
            if isinstance(event, events.Inference):
                self._tokens.labels(capsule, "input").inc(max(event.input_tokens, 0))
                self._tokens.labels(capsule, "output").inc(max(event.output_tokens, 0))

        return observe
