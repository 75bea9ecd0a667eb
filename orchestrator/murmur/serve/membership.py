"""A replica joins the others, watches their leases, and leaves."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from murmur.errors import MurError
from murmur.serve.cleanup import Failed, remove_if_expired, remove_replica
from murmur.serve.lease import RENEWALS, Lease
from murmur.serve.logs import log
from murmur.serve.periodic import repeat
from murmur.serve.state import leases
from murmur.serve.state.database import Database, DatabaseError
from murmur.serve.state.importing import DIED
from murmur.serve.state.leases import ReplicaInfo
from murmur.serve.state.pending import PendingWrites
from murmur.serve.task_store import PersistentTaskStore

LOST = "the server lost its database before it ended"


class Membership:
    """Holds this replica's lease, and cleans up after the replicas whose lease has run out."""

    def __init__(
        self,
        database: Database,
        writes: PendingWrites,
        store: PersistentTaskStore,
        seconds: int,
        describe: Callable[[], ReplicaInfo],
    ) -> None:
        self.on_loss: list[Callable[[str], object]] = []  # each stops sessions, and is given the cause
        self.lease = Lease(database, seconds, describe, self._stop_sessions, self._remove_self)
        self._database = database
        self._writes = writes
        self._store = store
        self._seconds = seconds
        self._describe = describe
        self._joined_at = 0.0

    @asynccontextmanager
    async def joined(self, delete_pods: Callable[[str], Awaitable[object]]) -> AsyncIterator[None]:
        """Holds the lease while it is open. `delete_pods` is given the id of each replica that is found dead.

        A lone server must hold its capsules' locks, which show that their last server is dead.
        """
        watching = []
        if not self._database.is_shared:
            for dead in await self._database.read(leases.hosting, self._describe().capsules):
                self._report(await self._database.write(remove_replica, dead, DIED))
        await self.lease.take()
        self._joined_at = asyncio.get_running_loop().time()
        if self._database.is_shared:
            watching.append(asyncio.create_task(self.lease.keep()))
            watching.append(
                asyncio.create_task(repeat(lambda: self._remove_dead(delete_pods), self._seconds / RENEWALS))
            )
        try:
            yield
        finally:
            await self._save_last_states()
            for task in watching:
                task.cancel()
            with suppress(DatabaseError):  # the lease then runs out by itself
                await self._remove_self()

    async def until_dead(self, address: str) -> None:
        """Waits until the replica at this address has no lease."""
        while True:
            await asyncio.sleep(self._seconds / RENEWALS)
            with suppress(DatabaseError):
                if not await self._database.read(leases.is_live, address):
                    return

    async def _remove_dead(self, delete_pods: Callable[[str], Awaitable[object]]) -> None:
        since = self.lease.reachable_since
        # When the database is back, every lease may have run out. Their replicas get time to store what they finished.
        if since is None or (since > self._joined_at and asyncio.get_running_loop().time() < since + self._seconds):
            return
        for dead in await self._database.read(leases.expired):
            try:
                async with asyncio.timeout(self._seconds):
                    await delete_pods(dead)
            except (MurError, TimeoutError) as error:  # its tasks must end all the same; its Pods end with its process
                log("the Pods of a dead replica could not be deleted", logging.ERROR, replica=dead, cause=str(error))
            if (failed := await self._database.write(remove_if_expired, dead, DIED)) is not None:
                log("a replica's lease has run out", logging.WARNING, replica=dead, tasks=len(failed))
                self._report(failed)

    async def _remove_self(self) -> None:
        await self._writes.flush()
        if self._writes.failure:  # a task that has completed must not be failed
            raise self._writes.failure.with_traceback(None)
        self._report(await self._database.write(remove_replica, self._describe().id, LOST))

    async def _save_last_states(self) -> None:
        if not await self._writes.retry():
            self._store.drop_unsaved_files()
            await self._writes.retry()
        self._writes.close()

    def _stop_sessions(self) -> None:
        for stop in self.on_loss:
            stop(LOST)

    def _report(self, failed: Failed) -> None:
        for owner, status in failed:
            self._store.report(owner, status)
