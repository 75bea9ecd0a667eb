"""Builds the graph from spans: a node for each session span, and an edge to it from its caller."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from murmur.telemetry.span import INFERENCE, SESSION, SHELL, TOOL_CALL, Span

_Key = tuple[str, str]  # a trace id and a span id


@dataclass(frozen=True)
class Node:
    """One task of a session, with its status and where its time went."""

    id: str
    capsule_name: str
    capsule_version: str
    exit_status: str
    start_time_ms: int
    duration_ms: int
    inference_ms: int
    tool_ms: int
    shell_ms: int
    agent: str | None = None  # an external one, whose tool calls are as it reported them


@dataclass(frozen=True)
class Edge:
    """A call from one node to another, by their ids."""

    caller: str
    callee: str


@dataclass(frozen=True)
class Graph:
    """Which session called which. The nodes are oldest first, and each has at most one caller."""

    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]


def build_graph(spans: Iterable[Span]) -> Graph:
    """Returns the graph of these spans. If a span was sent twice, its last copy counts."""
    by_key = {_key(span): span for span in spans}
    sessions = sorted((span for span in by_key.values() if span.name == SESSION), key=lambda s: (s.start_ms, _key(s)))
    in_trace = Counter(span.trace_id for span in sessions)
    ids = {_key(span): span.trace_id if in_trace[span.trace_id] == 1 else ":".join(_key(span)) for span in sessions}

    owners: dict[str, str] = {}  # by span id alone, which is all that a callee's span keeps of its caller
    steps: defaultdict[str, list[Span]] = defaultdict(list)
    for key, span in by_key.items():
        if owner := _owner(key, by_key, ids):
            owners[span.span_id] = owner
            steps[owner].append(span)

    nodes, edges = [], []
    for span in sessions:
        node_id, parent = ids[_key(span)], span.parent_span_id or ""
        nodes.append(_node(node_id, span, steps[node_id]))
        caller = _owner((span.trace_id, parent), by_key, ids) or owners.get(parent)
        if caller and caller != node_id:
            edges.append(Edge(caller, node_id))
    return Graph(tuple(nodes), tuple(edges))


def _key(span: Span) -> _Key:
    return span.trace_id, span.span_id


def _owner(key: _Key, by_key: dict[_Key, Span], ids: dict[_Key, str]) -> str | None:
    """Returns the node id of the nearest session span at or above this span."""
    seen = set()
    while key not in ids and key in by_key and key not in seen:
        seen.add(key)
        key = key[0], by_key[key].parent_span_id or ""
    return ids.get(key)


def _node(node_id: str, span: Span, steps: list[Span]) -> Node:
    agent = span.attributes.get("agent")

    def spent(name: str) -> int:
        named = [step for step in steps if step.name == name]
        return _covered_ms(named) if agent else sum(step.duration_ms for step in named)

    return Node(
        id=node_id,
        capsule_name=str(span.attributes.get("service.name", span.service.name)),
        capsule_version=str(span.attributes.get("service.version", span.service.version)),
        exit_status=str(span.attributes.get("exit_status") or "running"),
        start_time_ms=span.start_ms,
        duration_ms=span.duration_ms,
        inference_ms=spent(INFERENCE),
        tool_ms=spent(TOOL_CALL),
        shell_ms=0 if agent else spent(SHELL),  # the one command of such a task is the agent itself
        agent=str(agent) if agent else None,
    )


def _covered_ms(spans: list[Span]) -> int:
    """The time during which any of these spans was under way. An external agent's turns and calls may overlap."""
    covered = reached = 0
    for span in sorted(spans, key=lambda each: each.start_ms):
        covered += max(0, span.end_ms - max(span.start_ms, reached))
        reached = max(reached, span.end_ms)
    return covered
