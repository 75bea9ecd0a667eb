"""All of a server's contexts and warm sandboxes, within its limits."""

import asyncio

from murmur.errors import MurError
from murmur.serve.context import Context, ContextPlan
from murmur.serve.warm_pool import WarmPool
from murmur.tasks.task import IncomingMessage

MAX_ATTACHED_BYTES = 128 << 20  # the files of tasks that wait are in memory

Key = tuple[str, str, str]  # a capsule's name, a caller, and the id of a context


class ContextPool:
    """Starts and ends a server's contexts, and keeps them and the warm sandboxes within `max_sessions`."""

    def __init__(self, max_sessions: int) -> None:
        self.is_draining = False
        self._max_sessions = max_sessions
        self._slots = asyncio.Semaphore(max_sessions)  # a new sandbox waits for the one that it replaces to go
        self._contexts: dict[Context, Key] = {}  # including those that are closing
        self._warm: set[Context] = set()  # not yet assigned, including those that are closing
        self._warm_pools: dict[str, WarmPool] = {}  # by capsule

    def keep_warm(self, plan: ContextPlan, count: int) -> None:
        """Keeps `count` warm sandboxes ready for a capsule, as far as there is room."""

        def start() -> Context | None:
            """Starts a context only if a slot is free now, so that no message ever queues behind it."""
            return self._start(plan) if len(self._contexts) + len(self._warm) < self._max_sessions else None

        warm_pool = self._warm_pools[plan.capsule.manifest.name] = WarmPool(count, start)
        warm_pool.refill()

    def find(self, key: Key) -> list[Context]:
        """Returns the contexts with this key. At most one is open, and the rest are closing."""
        return [context for context, its_key in self._contexts.items() if its_key == key]

    def sessions(self, capsule: str) -> int:
        return sum(context.has_slot for context, key in self._contexts.items() if key[0] == capsule)

    def warm(self, capsule: str) -> int:
        return sum(context.is_ready and context.is_healthy for context in self._warm_pools[capsule].waiting)

    def open_tasks(self, capsule: str) -> int:
        return sum(len(context.queue.open) for context, key in self._contexts.items() if key[0] == capsule)

    def rejection_reason(self, message: IncomingMessage, context: Context | None) -> str | None:
        """Says why a message must be rejected, or returns None. `context` is the message's open context, if any."""
        if self.is_draining and not (context and context.queue.asking):
            return "the server is shutting down; send it again shortly"
        attached = sum(len(file.data) for file in message.files)
        if attached and attached + sum(each.attached_bytes for each in self._contexts) > MAX_ATTACHED_BYTES:
            return "too many files are waiting for their tasks; send it again later"
        if not context and sum(not each.idle_since for each in self._open()) >= self._max_sessions:
            return (
                f"the server is at its limit of sessions ({self._max_sessions}), and all are busy; send it again later"
            )
        return None

    def open(self, key: Key, plan: ContextPlan) -> Context:
        """Returns a new context for this key, with a warm sandbox if there is one."""
        if not (context := self._warm_pools[key[0]].take()):
            self._make_room()
            context = self._start(plan)
        try:
            context.assign(key[1], key[2])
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
        for context in self._open():
            context.stop("the server shut down before it ended")
        await self._wait(None)

    def _start(self, plan: ContextPlan) -> Context:
        context = Context(plan, self._slots)
        self._warm.add(context)
        context.running.add_done_callback(lambda _: self._forget(context))
        return context

    def _forget(self, context: Context) -> None:
        self._contexts.pop(context, None)
        self._warm.discard(context)
        for warm_pool in self._warm_pools.values():
            warm_pool.on_context_end(context)

    def _make_room(self) -> None:
        """At the limit, stops another capsule's warm sandbox, or else the session that has been idle longest."""
        others = self._open()
        warm = [
            (warm_pool, each) for warm_pool in self._warm_pools.values() for each in warm_pool.waiting if each.is_open
        ]
        if len(others) + len(warm) < self._max_sessions:
            return
        if warm:
            warm_pool, context = warm[-1]
            warm_pool.discard(context)
        else:
            min(others, key=lambda each: each.idle_since or float("inf")).stop()

    def _open(self) -> list[Context]:
        return [context for context in self._contexts if context.is_open]

    async def _wait(self, seconds: float | None) -> None:
        if running := [context.running for context in (*self._contexts, *self._warm)]:
            await asyncio.wait(running, timeout=seconds)
