"""What happened in one case: the reply to its message, and what its members' traces say."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from murmur.network.hosts import join_authority
from murmur.rig.schema import ARROW
from murmur.trace import events

E = TypeVar("E", bound=events.Event)

_STATES = {"ok": "completed", "canceled": "canceled"}


@dataclass(frozen=True)
class Result:
    """What happened in one case: its task's state and answer, each member's trace file, and figures from the traces."""

    state: str = ""
    answer: str = ""  # of a task that is `input-required`, its question
    traces: Mapping[str, Path] = field(default_factory=dict)
    _events: Mapping[str, Sequence[events.Event]] = field(default_factory=dict, repr=False)

    @property
    def calls(self) -> list[str]:
        """Each pair of members with a call between them, as `caller -> callee`.

        A call that was not accepted counts too. A call from a `command` member shows only in its callee's trace.
        """
        sent = {f"{name}{ARROW}{event.peer}" for name, event in self._all(events.A2aSend)}
        taken = {f"{event.caller}{ARROW}{name}" for name, event in self._all(events.A2aTaskReceived) if event.caller}
        return sorted(sent | taken)

    @property
    def denials(self) -> list[str]:
        """Each connection that the network policy denied, as `member -> host:port`."""
        denied = [(name, event) for name, event in self._all(events.Network) if event.decision == "denied"]
        return sorted({f"{name}{ARROW}{join_authority(event.host, event.port)}" for name, event in denied})

    @property
    def tasks(self) -> dict[str, list[str]]:
        """How each member's tasks ended, in order."""
        return {
            name: [_STATES.get(event.exit_status, "failed") for event in trace if isinstance(event, events.TaskEnd)]
            for name, trace in self._events.items()
        }

    @property
    def tools(self) -> dict[str, list[str]]:
        """The names of the tools that each member called."""
        return {
            name: sorted({event.tool_name for event in trace if isinstance(event, events.ToolCall)})
            for name, trace in self._events.items()
        }

    @property
    def turns(self) -> int:
        """The model turns of all members together."""
        return sum(event.turns for _, event in self._all(events.TaskEnd))

    @property
    def tokens(self) -> int:
        """The input and output tokens of all members together."""
        return sum(event.input_tokens + event.output_tokens for _, event in self._all(events.TaskEnd))

    def _all(self, kind: type[E]) -> Iterator[tuple[str, E]]:
        return ((name, event) for name, trace in self._events.items() for event in trace if isinstance(event, kind))
