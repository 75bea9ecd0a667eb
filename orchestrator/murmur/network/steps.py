"""What a session may add to the four steps of its gate: policy, approval, route and request handlers."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from murmur.network.entries import Destination, PolicyEntry
from murmur.network.policy import Verdict
from murmur.network.streams import ByteStream

if TYPE_CHECKING:
    import h11

# Is asked about what the policy denies. It gives the entry to add to the policy, or None to let the denial stand.
Approver = Callable[[Verdict], Awaitable[PolicyEntry | None]]
# Connects to a server of the host's that has no port there. Raises OSError.
Service = Callable[[], Awaitable[ByteStream]]
# Sees the head of each plain HTTP request to an allowed host. It gives the head to send, or raises DeniedError.
RequestHandler = Callable[["h11.Request", Destination], "h11.Request"]


@dataclass(frozen=True)
class GateSteps:
    """One gate's approver, services and request handlers. With none, only the policy opens anything."""

    approver: Approver | None = None
    services: Mapping[int, Service] = field(default_factory=dict)  # by their ports at the relay's address
    handlers: Sequence[RequestHandler] = ()


POLICY_ONLY = GateSteps()
