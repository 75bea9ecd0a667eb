"""The replicas' leases: which replicas are alive, where they listen, and what they host."""

from dataclasses import asdict, dataclass

from sqlalchemy import Connection, Select, delete, insert, select, update

from murmur.serve.state.database import now
from murmur.serve.state.tables import replicas


@dataclass(frozen=True)
class ReplicaInfo:
    """What a replica tells the others about itself."""

    id: str
    address: str  # host:port
    capsules: list[str]
    max_sessions: int
    is_draining: bool


def take(connection: Connection, replica: ReplicaInfo, seconds: float) -> None:
    connection.execute(insert(replicas).values(**asdict(replica), expires=now(connection) + seconds))


def renew(connection: Connection, replica: ReplicaInfo, seconds: float) -> bool:
    """Extends a lease. Returns False if it has run out, since another replica may have acted on that."""
    is_alive = (replicas.c.id == replica.id) & (replicas.c.expires > now(connection))
    renewal = update(replicas).where(is_alive).values(**asdict(replica), expires=now(connection) + seconds)
    return connection.execute(renewal).rowcount > 0


def remove(connection: Connection, replica_id: str) -> None:
    connection.execute(delete(replicas).where(replicas.c.id == replica_id))


def remove_expired(connection: Connection, replica_id: str) -> bool:
    """Removes a lease if it has run out. Of several replicas that try, one gets True."""
    has_expired = (replicas.c.id == replica_id) & (replicas.c.expires <= now(connection))
    return connection.execute(delete(replicas).where(has_expired)).rowcount > 0


def live_ids(connection: Connection, own_id: str) -> Select[str]:
    """A subquery for the replicas that are alive. Servers that share a SQLite file are not replicas of each other."""
    is_alive = (
        replicas.c.expires > now(connection) if connection.dialect.name == "postgresql" else replicas.c.id == own_id
    )
    return select(replicas.c.id).where(is_alive)


def peers(connection: Connection, own_id: str, capsule: str) -> list[ReplicaInfo]:
    """The other replicas that take new work for a capsule."""
    others = (replicas.c.id != own_id) & replicas.c.id.in_(live_ids(connection, own_id)) & ~replicas.c.is_draining
    rows = connection.execute(select(replicas).where(others))
    found = (ReplicaInfo(row.id, row.address, row.capsules, row.max_sessions, row.is_draining) for row in rows)
    return [each for each in found if capsule in each.capsules]


def is_live(connection: Connection, address: str) -> bool:
    """Whether a replica with a lease listens at this address."""
    found = select(replicas.c.id).where(replicas.c.address == address, replicas.c.expires > now(connection))
    return connection.scalar(found) is not None


def expired(connection: Connection) -> list[str]:
    return list(connection.scalars(select(replicas.c.id).where(replicas.c.expires <= now(connection))))


def hosting(connection: Connection, capsules: list[str]) -> list[str]:
    """The replicas that host any of these capsules, alive or not."""
    return [row.id for row in connection.execute(select(replicas)) if set(row.capsules) & set(capsules)]
