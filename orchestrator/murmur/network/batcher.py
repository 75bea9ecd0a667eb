"""Turns the gate's decisions into `network` events, at a rate that a capsule cannot raise."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from murmur.network.policy import Reason, Verdict
from murmur.text import shorten
from murmur.trace.events import Network

MAX_ALLOWED_EVENTS = 256  # in one call; after that, connections to one place are merged
MAX_DESTINATIONS = 64  # in one call; after that, new ones are merged under OTHERS
MAX_PATH_CHARACTERS = 1024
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
        event, authority = verdict_event(verdict), str(verdict.destination)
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
            return
        if event.method in ("GET", "HEAD"):  # an install makes thousands, and must leave room for those that write
            event = replace(event, path=None)
        if _key(event) not in self._merged and len(self._merged) >= 2 * MAX_DESTINATIONS:
            event = replace(event.without_request(), host=OTHERS, port=None, scheme=None, error=None)
        self._merge(event, sink)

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
            event = event.plus(earlier)
        self._merged[_key(event)] = (event, sink)


def verdict_event(verdict: Verdict) -> Network:
    """A verdict as the trace has it, with nothing yet of what came of it."""
    destination, request = verdict.destination, verdict.request
    return Network(
        decision="allowed" if verdict.allowed else "denied",
        host=destination.host,
        port=destination.port,
        scheme=destination.scheme,
        rule=verdict.entry.text if verdict.entry else None,
        reason=verdict.reason,
        method=shorten(request.method, 32) if request else None,
        path=shorten(request.path, MAX_PATH_CHARACTERS) if request else None,
    )


def _key(event: Network) -> object:
    request = event.method, event.path, event.status, event.secrets
    return event.host, event.port, event.scheme, event.rule, event.reason, event.error is None, request
