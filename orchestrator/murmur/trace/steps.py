"""What a session did, as the tree that `parent_id` describes: tasks, their turns, and each turn's calls."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import tee

from murmur.trace import events
from murmur.trace.reader import Trace

_ROOT = 0
_NO_NODE = 0  # the root is nobody's child or sibling
_NOT_STEPS = (events.SessionStart, events.SessionEnd, events.TaskEnd, events.A2aTaskReceived)


@dataclass(frozen=True)
class Step:
    """An event, with its depth in the session's tree."""

    depth: int
    event: events.Event
    agent: str | None = None  # the session's external agent

    @property
    def is_agent_process(self) -> bool:
        """Whether this is the external agent's own process, which is the only command that the host starts for it."""
        return bool(self.agent) and isinstance(self.event, events.Shell)


def steps(trace: Trace) -> Iterator[Step]:
    """A trace's steps, depth first, with siblings in file order.

    The file's order alone would not do: an event can be written long after its turn, as a long connection's is.
    """
    tree = _Tree()
    for offset, event in trace.located():
        tree.add(offset, event)
    positions, copy = tee(tree.walk())
    for (depth, _), event in zip(positions, trace.events_at(offset for _, offset in copy), strict=True):
        yield Step(depth, event, tree.agent)


def live_steps(arriving: Iterable[events.Event | None]) -> Iterator[Step | None]:
    """The steps of a trace that is still being written: the depths of `steps`, but in file order.

    A None among the events is passed on.
    """
    tree = _Tree()
    for event in arriving:
        if event is None:
            yield None
        elif node := tree.add(0, event):
            yield Step(tree.depths[node], event, tree.agent)


class _Tree:
    """The tree of a trace's steps.

    It holds file offsets in flat arrays, and not events, so that a million steps take tens of megabytes.
    """

    def __init__(self) -> None:
        self.agent: str | None = None
        self.depths = array("i", [-1])
        self._offsets = array("q", [0])
        self._first_child, self._last_child, self._next = (array("i", [_NO_NODE]) for _ in range(3))
        self._parents: dict[int, int] = {}  # by the hash of an event id, which is a third of the id's size
        self._tasks: dict[str, int] = {}
        self._task = self._turn = _ROOT

    def add(self, offset: int, event: events.Event) -> int | None:
        """Adds an event under its parent, and returns its node. Returns None for an event that is not a step."""
        if isinstance(event, _NOT_STEPS):
            if isinstance(event, events.SessionStart) and event.event_id:
                self._parents[hash(event.event_id)] = _ROOT
                self.agent = event.agent
            return None
        parent, node = self._parent_of(event), len(self._offsets)
        self._offsets.append(offset)
        self.depths.append(self.depths[parent] + 1)
        for links in (self._first_child, self._last_child, self._next):
            links.append(_NO_NODE)
        if last_sibling := self._last_child[parent]:
            self._next[last_sibling] = node
        else:
            self._first_child[parent] = node
        self._last_child[parent] = node

        if isinstance(event, events.TaskStart):
            self._tasks[event.task_id] = self._task = self._turn = node
        elif isinstance(event, events.Inference) and not event.origin:
            self._turn = node
        if isinstance(event, events.TaskStart | events.Inference) and event.event_id:
            self._parents[hash(event.event_id)] = node
        return node

    def walk(self) -> Iterator[tuple[int, int]]:
        """Each step's depth and offset, depth first."""
        pending = [self._first_child[_ROOT]]
        while pending:
            if node := pending.pop():
                yield self.depths[node], self._offsets[node]
                pending += (self._next[node], self._first_child[node])

    def _parent_of(self, event: events.Event) -> int:
        if isinstance(event, events.TaskStart):
            return _ROOT
        if event.event_id is None:  # an older trace, where order is all there is to go by
            in_a_turn = isinstance(event, events.TurnEvent) and not isinstance(event, events.Inference)
            return self._turn if in_a_turn else self._task
        if (parent := self._parents.get(hash(event.parent_id))) is not None:
            return parent
        return self._tasks.get(getattr(event, "task_id", None) or "", _ROOT)
