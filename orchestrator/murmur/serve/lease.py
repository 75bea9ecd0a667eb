"""This replica's lease: its proof to the others that it is alive."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

from murmur.serve.logs import log, log_error
from murmur.serve.state import leases
from murmur.serve.state.database import Database, DatabaseError
from murmur.serve.state.leases import ReplicaInfo

RENEWALS = 5  # in the time of one lease
RETRY_SECONDS = 0.5
OWN_SHARE = 0.9  # of that time, after which a replica gives up, so that it does so before the others act


class Lease:
    """Keeps a replica's lease renewed. If that fails for too long, it calls `on_loss`, and later takes a new one.

    `describe` returns what the other replicas should know. `clear` removes all that a lost lease has left.
    """

    def __init__(
        self,
        database: Database,
        seconds: float,
        describe: Callable[[], ReplicaInfo],
        on_loss: Callable[[], object],
        clear: Callable[[], Awaitable[object]],
    ) -> None:
        self.is_held = False
        self.reachable_since: float | None = None  # in the loop's time; None while the database is away
        self._database = database
        self._seconds = seconds
        self._describe = describe
        self._on_loss = on_loss
        self._clear = clear
        self._expiry: asyncio.TimerHandle | None = None
        self._renew_now = asyncio.Event()

    @property
    def is_healthy(self) -> bool:
        """Whether it is held, and its last renewal succeeded."""
        in_time = not self._expiry or asyncio.get_running_loop().time() < self._expiry.when()
        return self.is_held and in_time and self.reachable_since is not None

    async def take(self) -> None:
        """Raises DatabaseError."""
        asked = asyncio.get_running_loop().time()
        await self._database.write(leases.take, self._describe(), self._seconds)
        self.is_held, self.reachable_since = True, self.reachable_since or asked
        self._extend(asked)

    def announce(self) -> None:
        """Renews it now, so that the others learn of a change."""
        self._renew_now.set()

    async def keep(self) -> NoReturn:
        try:
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(
                        self._renew_now.wait(), self._seconds / RENEWALS if self.is_healthy else RETRY_SECONDS
                    )
                self._renew_now.clear()
                await self._renew_or_retake()
        finally:
            if self._expiry:
                self._expiry.cancel()

    async def _renew_or_retake(self) -> None:
        asked = asyncio.get_running_loop().time()
        try:
            if self.is_held and not await self._database.write(leases.renew, self._describe(), self._seconds):
                self._lose()
            if self.is_held:
                self._extend(asked)
            else:
                await self._clear()
                await self.take()
                log("the lease is held again")
        except DatabaseError as error:
            if self.reachable_since is not None:
                log_error(error)
            self.reachable_since = None
        else:
            if self.reachable_since is None:
                self.reachable_since = asked
                log("the database is back")

    def _extend(self, asked: float) -> None:
        if self._expiry:
            self._expiry.cancel()
        if self._database.is_shared:
            self._expiry = asyncio.get_running_loop().call_at(asked + self._seconds * OWN_SHARE, self._lose)

    def _lose(self) -> None:
        if self.is_held:
            self.is_held = False
            log("the lease has run out, so this replica stops its sessions", logging.ERROR)
            self._on_loss()
