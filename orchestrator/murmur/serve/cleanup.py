"""Removes what dead replicas have left, and what is too old to keep."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import NoReturn

from sqlalchemy import Connection

from murmur.errors import MurError
from murmur.serve.logs import log
from murmur.serve.quotas import today
from murmur.serve.state import leases, sessions, tasks, usage
from murmur.serve.state.database import Database
from murmur.serve.state.tasks import Owner
from murmur.tasks.task import TaskStatus

FORGET_INTERVAL_SECONDS = 3600
FORGET_AT_ONCE = 500

Failed = list[tuple[Owner, TaskStatus]]


def remove_replica(connection: Connection, replica_id: str, note: str) -> Failed:
    """Ends a replica's lease, and frees its sessions. Fails its unfinished tasks with `note`, and returns them."""
    leases.remove(connection, replica_id)
    sessions.release_all(connection, replica_id)
    return tasks.fail_all(connection, replica_id, note)


def remove_if_expired(connection: Connection, replica_id: str, note: str) -> Failed | None:
    """The same for another replica. Returns None if a third has done it, or it has taken a new lease meanwhile."""
    return remove_replica(connection, replica_id, note) if leases.remove_expired(connection, replica_id) else None


async def forget_old(database: Database) -> None:
    while await database.write(tasks.forget_old, FORGET_AT_ONCE):
        pass
    await database.write(usage.forget_old, today())


async def repeat(work: Callable[[], Awaitable[object]], seconds: float) -> NoReturn:
    """Does some work after each pause of `seconds`, and logs its failures."""
    while True:
        await asyncio.sleep(seconds)
        try:
            await work()
        except MurError as error:
            log(error.message, logging.ERROR, code=error.code)
        except Exception as error:
            log("an internal error", logging.ERROR, error)
