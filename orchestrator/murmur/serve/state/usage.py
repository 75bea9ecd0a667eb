"""How many model tokens each caller has used, by day."""

from sqlalchemy import Connection, delete, func, select

from murmur.serve.state.database import put
from murmur.serve.state.tables import token_usage

KEEP_DAYS = 90


def save(connection: Connection, caller: str, day: int, replica_id: str, tokens: int) -> None:
    """Stores all that a caller has used on one replica on one day. Days are counted in UTC, from 1970."""
    put(connection, token_usage, {"caller": caller, "day": day, "replica": replica_id, "tokens": tokens}, replace=True)


def on_others(connection: Connection, caller: str, day: int, own_id: str) -> int:
    """What a caller has used on the other replicas, including those that are gone."""
    total = select(func.sum(token_usage.c.tokens)).filter_by(caller=caller, day=day)
    return int(connection.scalar(total.where(token_usage.c.replica != own_id)) or 0)


def forget_old(connection: Connection, today: int) -> None:
    connection.execute(delete(token_usage).where(token_usage.c.day < today - KEEP_DAYS))
