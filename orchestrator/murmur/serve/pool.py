"""All of a server's contexts, within its limits."""

import asyncio

from murmur.a2a.tasks import Incoming
from murmur.serve.context import Context, ContextPlan

MAX_ATTACHED_BYTES = 128 << 20  # the files of tasks that wait are in memory

Key = tuple[str, str, str]  # a capsule's name, a caller, and the id of a context


class Pool:
    def __init__(self, max_sessions: int) -> None:
        self.is_draining = False
        self._max_sessions = max_sessions
        self._slots = asyncio.Semaphore(max_sessions)  # a new sandbox waits for the one that it replaces to go
        self._contexts: dict[Context, Key] = {}  # with those that are closing

    def under(self, key: Key) -> list[Context]:
        """At most one is open."""
        return [context for context, its_key in self._contexts.items() if its_key == key]

    def open_tasks(self, capsule: str) -> int:
        return sum(len(context.inbox.open_ids) for context, key in self._contexts.items() if key[0] == capsule)

    def why_not(self, message: Incoming, context: Context | None) -> str | None:
        """`context` is the open one that the message is for."""
        if self.is_draining and not (context and context.inbox.is_asking):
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
        """At the limit, the session that has been idle longest makes room."""
        if len(others := self._open()) >= self._max_sessions:
            min(others, key=lambda each: each.idle_since or float("inf")).stop()
        context = Context(plan, key[1], key[2], self._slots)
        self._contexts[context] = key
        context.running.add_done_callback(lambda _: self._contexts.pop(context))
        return context

    async def drain(self, seconds: float) -> None:
        """Lets the tasks that were accepted end, for this long. When it returns, every sandbox is gone."""
        self.is_draining = True
        for context in self._open():
            context.drain()
        await self._wait(seconds)
        for context in self._open():
            context.stop("the server shut down before it ended")
        await self._wait(None)

    def _open(self) -> list[Context]:
        return [context for context in self._contexts if context.is_open]

    async def _wait(self, seconds: float | None) -> None:
        if self._contexts:
            await asyncio.wait([context.running for context in self._contexts], timeout=seconds)
