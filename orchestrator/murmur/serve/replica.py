"""One server among its replicas: the parts that its services share, and which sessions it may take."""

import asyncio
import os
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection

from murmur.serve.callers import Callers
from murmur.serve.forwarding import HeldElsewhere
from murmur.serve.logs import log_error
from murmur.serve.membership import Membership
from murmur.serve.metrics import Metrics
from murmur.serve.pool import ContextPool
from murmur.serve.quotas import Quotas
from murmur.serve.records.service import Records
from murmur.serve.refusals import Refusal, database_unavailable
from murmur.serve.settings import Settings
from murmur.serve.state import leases, sessions
from murmur.serve.state.database import Database, DatabaseError, lock
from murmur.serve.state.leases import ReplicaInfo
from murmur.serve.state.pending import PendingWrites
from murmur.serve.state.sessions import SessionKey
from murmur.serve.task_store import PersistentTaskStore
from murmur.serve.tokens import Caller
from murmur.threads import wait_uninterrupted
from murmur.trace.writer import Observer

T = TypeVar("T")


class Replica:
    """What the capsules and the sandbox API of one server share. A lone server is a replica with no others."""

    def __init__(
        self,
        settings: Settings,
        callers: Callers,
        metrics: Metrics,
        observers: Sequence[Observer],
        records: Records,
        database: Database,
        capsules: Sequence[str],
        address: str,
    ) -> None:
        """`address` is the host and port at which the other replicas reach this one."""
        self.id = os.urandom(8).hex()
        self.settings = settings
        self.callers = callers
        self.metrics = metrics
        self.observers = observers
        self.records = records
        self.database = database
        self.writes = PendingWrites()
        self.store = PersistentTaskStore(database, self.writes, metrics)
        self.quotas = Quotas(callers, database, self.writes, self.id)
        self.pool = ContextPool(settings.max_sessions, self.release)
        for capsule in capsules:
            metrics.sessions.labels(capsule).set_function(partial(self.pool.sessions, capsule))
        self.membership = Membership(
            database,
            self.writes,
            self.store,
            settings.lease_seconds,
            lambda: ReplicaInfo(self.id, address, list(capsules), settings.max_sessions, self.pool.is_draining),
        )
        self.admission = asyncio.Lock()  # held from the checks on new work until its session has it
        self._releasing: set[asyncio.Task[None]] = set()

    @property
    def is_ready(self) -> bool:
        return self.membership.lease.is_healthy and not self.pool.is_draining

    @asynccontextmanager
    async def hold_sandbox(
        self, caller: Caller, template: str, sandbox_id: str, *, uses_model: bool
    ) -> AsyncIterator[None]:
        """Holds a place for a sandbox of the API, under `--max-sessions` and its caller's quota.

        Raises Refusal, or HeldElsewhere if another replica should start it. On a full disk, raises MurError.
        """
        key = SessionKey(caller.name, "sandbox", sandbox_id, template)
        if not caller.may_use(template):
            raise Refusal(403, f"this token may not use the template {template}")

        def claim(connection: Connection) -> None:
            self.quotas.check(connection, key, uses_model=uses_model)
            self.check_room(connection, key)
            sessions.claim(connection, key, self.id)

        async def take_place() -> None:
            async with self.admission:
                await self.admit(caller.name, claim)
                self.pool.add_sandbox(key)

        taking = asyncio.create_task(take_place())
        try:
            await wait_uninterrupted(taking)  # or its claim could be stored after its release
            taking.result()
            await self.end_surplus(caller.name)
            async with self.pool.slots:
                yield
        finally:
            self.pool.remove_sandbox(key)
            await asyncio.shield(self.release(key))

    async def locate_sandbox(self, caller: Caller, sandbox_id: str) -> None:
        """Raises HeldElsewhere if another replica holds this caller's sandbox, or Refusal if it cannot tell."""
        key = {"caller": caller.name, "kind": "sandbox", "name": sandbox_id}
        try:
            if address := await self.database.read(sessions.other_holder, self.id, **key):
                raise HeldElsewhere([address], self.membership.until_dead)
        except DatabaseError:
            raise database_unavailable() from None

    async def admit(self, caller: str, decide: Callable[[Connection], T]) -> T:
        """Decides on a caller's new work in one transaction, while no other replica does. Hold `admission` for it."""

        def locked(connection: Connection) -> T:
            lock(connection, f"caller {caller}")
            return decide(connection)

        if not self.membership.lease.is_healthy:
            raise database_unavailable()
        await self.writes.flush()  # so that the tasks and sessions that have ended here no longer count
        try:
            return await self.database.write(locked)
        except DatabaseError as error:
            if not self.database.is_shared:
                raise
            log_error(error)
            self.membership.lease.announce()  # so that readiness fails at once
            raise database_unavailable() from None

    def check_holder(self, connection: Connection, key: SessionKey) -> None:
        """Raises HeldElsewhere if another replica holds this session."""
        if address := sessions.other_holder(connection, self.id, **key._asdict()):
            raise HeldElsewhere([address], self.membership.until_dead)

    def check_room(self, connection: Connection, key: SessionKey, *, here: bool = False) -> None:
        """Raises HeldElsewhere if a new session should start on another replica, or Refusal if it can start on none."""
        if self.pool.room > 0 and not self.pool.is_draining:
            return
        peers = [] if here else leases.peers(connection, self.id, key.capsule)
        busy = sessions.busy_counts(connection)
        room = Counter({each.address: each.max_sessions - busy[each.id] for each in peers})
        if addresses := [address for address, places in room.most_common() if places > 0 or self.pool.is_draining]:
            raise HeldElsewhere(addresses, self.membership.until_dead)
        if self.pool.is_draining:
            raise Refusal(503, "the server is shutting down; send it again shortly", 1)
        problem = f"the server is at its limit of sessions ({self.settings.max_sessions}), and all are busy"
        raise Refusal(503, f"{problem}; send it again later", 5)

    async def end_surplus(self, caller: str) -> None:
        """Ends a caller's idle sessions on this replica that its quota has no place for."""
        if self.callers.named(caller).sessions is not None and caller in self.pool.idle_callers:
            with suppress(DatabaseError):
                for key in await self.database.read(self.quotas.surplus, caller):
                    self.pool.stop_if_idle(key)

    async def end_all_surplus(self) -> None:
        for caller in self.pool.idle_callers:
            await self.end_surplus(caller)

    def release(self, key: SessionKey) -> asyncio.Task[None]:
        """Lets any replica take a session, unless it is running here."""

        async def release() -> None:
            async with self.admission:  # or it could undo the claim of a session that is about to start
                if not self.pool.find(key):
                    self.writes.add(key, partial(self.database.write, sessions.release, key, self.id))
            await self.writes.flush()

        releasing = asyncio.create_task(release())
        self._releasing.add(releasing)
        releasing.add_done_callback(self._releasing.discard)
        return releasing
