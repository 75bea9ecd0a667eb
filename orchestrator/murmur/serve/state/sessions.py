"""Which replica holds each session, and how many sessions a caller has."""

import time
from collections import Counter
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, delete, exists, func, select

from murmur.serve.state.database import put
from murmur.serve.state.leases import live_ids
from murmur.serve.state.tables import replicas, sessions, tasks


class SessionKey(NamedTuple):
    """Identifies a session across replicas: that of an A2A context, or a sandbox of the API."""

    caller: str
    kind: Literal["context", "sandbox"]
    name: str  # the id of the context or the sandbox
    capsule: str


def claim(connection: Connection, key: SessionKey, replica_id: str) -> None:
    put(connection, sessions, {**key._asdict(), "replica": replica_id, "used": time.time()}, replace=True)


def release(connection: Connection, key: SessionKey, replica_id: str) -> None:
    connection.execute(delete(sessions).where(_matches(key._asdict()), sessions.c.replica == replica_id))


def release_all(connection: Connection, replica_id: str) -> None:
    connection.execute(delete(sessions).where(sessions.c.replica == replica_id))


def other_holder(connection: Connection, own_id: str, /, **key: str) -> str | None:
    """The address of the live replica, other than this one, that holds the session with these parts of a key."""
    holders = select(sessions.c.replica).where(_matches(key), sessions.c.replica != own_id)
    is_holder = replicas.c.id.in_(holders) & replicas.c.id.in_(live_ids(connection, own_id))
    address: str | None = connection.scalar(select(replicas.c.address).where(is_holder))
    return address


def of_caller(connection: Connection, caller: str, own_id: str) -> dict[SessionKey, bool]:
    """A caller's sessions, each with whether it is busy. The busy ones come first, and then the latest to be used."""
    is_busy = _is_busy().label("is_busy")
    query = (
        select(sessions, is_busy)
        .where(sessions.c.caller == caller, sessions.c.replica.in_(live_ids(connection, own_id)))
        .order_by(is_busy.desc(), sessions.c.used.desc())
    )
    return {SessionKey(caller, row.kind, row.name, row.capsule): bool(row.is_busy) for row in connection.execute(query)}


def busy_counts(connection: Connection) -> Counter[str]:
    """How many busy sessions each replica has."""
    rows = connection.execute(select(sessions.c.replica, func.count()).where(_is_busy()).group_by(sessions.c.replica))
    return Counter(dict(rows.tuples().all()))


def _is_busy() -> ColumnElement[bool]:
    """A sandbox is always busy, and a context while it has a task."""
    return (sessions.c.kind == "sandbox") | exists().where(
        tasks.c.replica == sessions.c.replica,
        tasks.c.caller == sessions.c.caller,
        tasks.c.capsule == sessions.c.capsule,
        tasks.c.context == sessions.c.name,
    )


def _matches(key: dict[str, str]) -> ColumnElement[bool]:
    return and_(*(sessions.c[name] == value for name, value in key.items()))
