"""All of a server's contexts and warm sandboxes, within its limits."""

import asyncio
from collections.abc import Callable

from murmur.errors import MurError
from murmur.sandbox.warm import WarmPool
from murmur.serve.context import Context, ContextPlan
from murmur.serve.state.sessions import SessionKey
from murmur.tasks.task import IncomingMessage

MAX_ATTACHED_BYTES = 128 << 20  # the files of tasks that wait are in memory


class ContextPool:
    """Starts and ends a server's contexts. It keeps them, the warm sandboxes and the API's within `max_sessions`.

    `on_end` is called with the key of each context that has ended.
    """

    def __init__(self, max_sessions: int, on_end: Callable[[SessionKey], object]) -> None:
        self.is_draining = False
        self.slots = asyncio.Semaphore(max_sessions)  # a new sandbox waits for the one that it replaces to go
        self._max_sessions = max_sessions
        self._on_end = on_end
        self._sandboxes: set[SessionKey] = set()  # those of the API
        self._contexts: dict[Context, SessionKey] = {}  # including those that are closing
        self._warm: set[Context] = set()  # not yet assigned, including those that are closing
        self._warm_pools: dict[str, WarmPool[Context]] = {}  # by capsule

    @property
    def room(self) -> int:
        """How many more sessions can start, if warm and idle ones give way."""
        return self._max_sessions - len(self._sandboxes) - sum(not each.idle_since for each in self._open())

    @property
    def idle_callers(self) -> set[str]:
        return {key.caller for context, key in self._contexts.items() if context.is_open and context.idle_since}

    def keep_warm(self, plan: ContextPlan, count: int) -> None:
        """Keeps `count` warm sandboxes ready for a capsule, as far as there is room."""

        def start() -> Context | None:
            """Starts a context only if a slot is free now, so that no message ever queues behind it."""
            taken = len(self._contexts) + len(self._warm) + len(self._sandboxes)
            return self._start(plan) if taken < self._max_sessions else None

        warm_pool = self._warm_pools[plan.capsule.manifest.name] = WarmPool(count, start)
        warm_pool.refill()

    def find(self, key: SessionKey) -> list[Context]:
        """Returns the contexts with this key. At most one is open, and the rest are closing."""
        return [context for context, its_key in self._contexts.items() if its_key == key]

    def find_open(self, key: SessionKey) -> Context | None:
        return next((each for each in self.find(key) if each.is_open), None)

    def sessions(self, capsule: str) -> int:
        contexts = sum(context.has_slot for context, key in self._contexts.items() if key.capsule == capsule)
        return contexts + sum(key.capsule == capsule for key in self._sandboxes)

    def warm(self, capsule: str) -> int:
        return sum(context.is_ready and context.is_healthy for context in self._warm_pools[capsule].waiting)

    def open_tasks(self, capsule: str) -> int:
        return sum(len(context.queue.open) for context, key in self._contexts.items() if key.capsule == capsule)

    def attachments_problem(self, message: IncomingMessage) -> str | None:
        """Says why a message's files cannot be taken now, or returns None."""
        attached = sum(len(file.data) for file in message.files)
        if attached and attached + sum(each.attached_bytes for each in self._contexts) > MAX_ATTACHED_BYTES:
            return "too many files are waiting for their tasks; send it again later"
        return None

    def add_sandbox(self, key: SessionKey) -> None:
        """Makes room for a sandbox of the API, which must then take one of `slots`."""
        self._make_room()
        self._sandboxes.add(key)

    def remove_sandbox(self, key: SessionKey) -> None:
        self._sandboxes.discard(key)
        for warm_pool in self._warm_pools.values():
            warm_pool.refill()

    def stop_if_idle(self, key: SessionKey) -> None:
        if (context := self.find_open(key)) and context.idle_since:
            context.stop()

    def stop_all(self, cause: str) -> None:
        """Ends every context. Their unfinished tasks fail, with `cause` as their note."""
        for context in self._open():
            context.stop(cause)

    def open(self, key: SessionKey, plan: ContextPlan) -> Context:
        """Returns a new context for this key, with a warm sandbox if there is one."""
        if not (context := self._warm_pools[key.capsule].take()):
            self._make_room()
            context = self._start(plan)
        try:
            context.assign(key.caller, key.name)
        except MurError:
            context.stop()
            raise
        self._warm.remove(context)
        self._contexts[context] = key
        return context

    async def drain(self, seconds: float) -> None:
        """Gives the accepted tasks `seconds` to end, and then fails the rest. Returns when every sandbox is gone."""
        self.is_draining = True
        for warm_pool in self._warm_pools.values():
            warm_pool.close()
        for context in self._open():
            context.drain()
        await self._wait(seconds)
        self.stop_all("the server shut down before it ended")
        await self._wait(None)

    def _start(self, plan: ContextPlan) -> Context:
        context = Context(plan, self.slots)
        self._warm.add(context)
        context.running.add_done_callback(lambda _: self._forget(context))
        return context

    def _forget(self, context: Context) -> None:
        if key := self._contexts.pop(context, None):
            self._on_end(key)
        self._warm.discard(context)
        for warm_pool in self._warm_pools.values():
            warm_pool.on_end(context)

    def _make_room(self) -> None:
        """At the limit, stops another capsule's warm sandbox, or else the session that has been idle longest."""
        others = self._open()
        warm = [
            (warm_pool, each) for warm_pool in self._warm_pools.values() for each in warm_pool.waiting if each.is_open
        ]
        if len(others) + len(warm) + len(self._sandboxes) < self._max_sessions:
            return
        if warm:
            warm_pool, context = warm[-1]
            warm_pool.discard(context)
        elif idle := [each for each in others if each.idle_since]:
            min(idle, key=lambda each: each.idle_since or 0).stop()

    def _open(self) -> list[Context]:
        return [context for context in self._contexts if context.is_open]

    async def _wait(self, seconds: float | None) -> None:
        if running := [context.running for context in (*self._contexts, *self._warm)]:
            await asyncio.wait(running, timeout=seconds)
