"""Turns the gate's decisions into `network` events, at a rate that a capsule cannot raise."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from murmur.network.hosts import join_authority
from murmur.network.policy import Reason, Verdict
from murmur.trace.events import Network

MAX_ALLOWED_EVENTS = 256  # in one call; after that, connections to one place are merged
MAX_DESTINATIONS = 64  # in one call; after that, new ones are merged under OTHERS
OTHERS = "*"

Sink = Callable[[Network], object]


class NetworkEventBatcher:
    """Records the gate's decisions as events, merging repeats so that a capsule cannot flood the trace.

    The first denial of a destination is written at once. Repeats are counted, and written by `flush`. `current_sink`
    gives the place for events of the present turn, which a connection may outlive.
    """

    def __init__(self, current_sink: Callable[[], Sink]) -> None:
        self.current_sink = current_sink
        self._allowed = 0
        self._denied: dict[object, Network] = {}
        self._merged: dict[object, tuple[Network, Sink]] = {}
        self._watchers: dict[object, list[str]] = {}

    @contextmanager
    def watching_denials(self) -> Iterator[list[str]]:
        """Yields a list that collects each `host:port` which is denied during the block. A flush does not empty it."""
        key = object()
        try:
            yield self._watchers.setdefault(key, [])
        finally:
            del self._watchers[key]

    def deny(self, verdict: Verdict) -> None:
        destination = verdict.destination
        event = Network(
            decision="denied",
            host=destination.host,
            port=destination.port,
            scheme=destination.scheme,
            reason=verdict.reason,
        )
        authority = join_authority(destination.host, destination.port)
        for authorities in self._watchers.values():
            if authority not in authorities and len(authorities) < MAX_DESTINATIONS:
                authorities.append(authority)
        if _key(event) not in self._denied and len(self._denied) >= MAX_DESTINATIONS:
            event = Network(decision="denied", host=OTHERS, reason=Reason.TOO_MANY)
        if _key(event) in self._denied:
            self._merge(event, self.current_sink())
        else:
            self._denied[_key(event)] = event
            self.current_sink()(event)

    def allow(self, event: Network, sink: Sink) -> None:
        """Records an allowed connection that has ended. `sink` is the one that was current when it began."""
        self._allowed += 1
        if self._allowed <= MAX_ALLOWED_EVENTS:
            sink(event)
        elif _key(event) in self._merged or len(self._merged) < 2 * MAX_DESTINATIONS:
            self._merge(event, sink)
        else:
            self._merge(replace(event, host=OTHERS, port=None, scheme=None, error=None), sink)

    def flush(self) -> list[Network]:
        """Writes the merged events. Returns the distinct denials since the last flush."""
        merged, denied = self._merged, self._denied
        self._allowed, self._merged, self._denied = 0, {}, {}
        for event, sink in merged.values():
            sink(event)
        return list(denied.values())

    def _merge(self, event: Network, sink: Sink) -> None:
        if held := self._merged.get(_key(event)):
            earlier, sink = held
            sums = ("count", "bytes_sent", "bytes_received", "duration_ms")
            event = replace(event, **{name: getattr(earlier, name) + getattr(event, name) for name in sums})
        self._merged[_key(event)] = (event, sink)


def _key(event: Network) -> object:
    return event.host, event.port, event.scheme, event.rule, event.reason, event.error is None
