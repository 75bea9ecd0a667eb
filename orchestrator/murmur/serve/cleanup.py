"""Removes what dead servers have left, and what is too old to keep."""

import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection

from murmur.manifest.capsule import Capsule
from murmur.sandbox.warm import abandoned_sessions
from murmur.serve.logs import notifier
from murmur.serve.quotas import today
from murmur.serve.state import leases, sessions, tasks, usage
from murmur.serve.state.database import Database
from murmur.serve.state.tasks import Owner
from murmur.tasks.task import TaskStatus
from murmur.workspace.retention import remove_session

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


def sweep_unused(sessions: Path) -> None:
    """Removes the folders of warm sandboxes that a server left when it was killed."""
    for folder in abandoned_sessions(sessions):
        remove_session(folder, notifier())


async def sweep_pods(capsules: Sequence[Capsule], replica_id: str | None = None) -> None:
    """Deletes the Pods of a dead replica. With no id, deletes those that this deployment's last lone server left."""
    if any(
        (capsule.manifest.sandbox.engine or os.environ.get("MURMUR_ENGINE")) == "kubernetes" for capsule in capsules
    ):
        from murmur.engines.kubernetes.engine import KubernetesEngine

        with closing(await KubernetesEngine.connect(notifier())) as engine:
            await (engine.delete_pods_of(replica_id) if replica_id else engine.sweep(whole_instance=True))
