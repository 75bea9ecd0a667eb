"""Gives each event to the hooks that are bound to it, in the manifest's order, and enforces their grants.

A hook whose policy applies at an event is asked before the thing happens. Every other hook is told afterwards.
"""

import asyncio
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from murmur.agent.hooks.contract import Action, Hook, HookError, HookEvent
from murmur.manifest.artifacts import Artifact
from murmur.trace.recorder import Scope

if TYPE_CHECKING:
    from murmur.artifacts.manifest import ArtifactManifest

QUEUE_EVENTS = 64  # for each async hook

_POLICY_AT = {
    "on-task-start": "seed-context",
    "on-tool-call": "deny",
    "on-shell": "deny",
    "on-compaction": "replace-context",
    "on-task-end": "reopen-task",
}


class BoundHook(NamedTuple):
    """A started hook, with its entry in the capsule and its own manifest, which say what it may see and do."""

    entry: Artifact
    manifest: "ArtifactManifest"
    hook: Hook

    def is_bound_to(self, event: HookEvent) -> bool:
        return self.manifest.binding in (None, event.name)

    def decides(self, event: HookEvent) -> bool:
        """Whether the hook's commit policy lets it act on this event, and not only observe it."""
        return self.manifest.commit_policy == _POLICY_AT.get(event.name)


class Decision(NamedTuple):
    """An action that was accepted, and the hook that asked for it."""

    hook_name: str
    action: Action


class Output(Protocol):
    """Where the dispatcher reports a hook's failures and output."""

    def report_failure(self, hook_name: str, event_name: str, error: HookError) -> None: ...

    def artifact(self, hook_name: str, text: str) -> None: ...


class Hooks:
    """Dispatches a session's events to its hooks."""

    def __init__(self, bound: Sequence[BoundHook], output: Output, identity: Mapping[str, object]) -> None:
        """`identity` holds the facts that every event carries."""
        self.output = output
        self._identity = identity
        self._bound = bound
        self._queues: dict[str, asyncio.Queue[HookEvent]] = {}
        self._workers: list[asyncio.Task[None]] = []

    async def ask(self, event: HookEvent, scope: Scope) -> Decision | None:
        """Asks the hooks that may act on an event, and returns the first action.

        If a hook that may deny fails, that is a denial.
        """
        for bound in self._bound:
            if bound.is_bound_to(event) and bound.decides(event):
                try:
                    action = await self._call(bound, self._visible_event(bound, event, scope))
                except HookError as error:
                    self.output.report_failure(bound.entry.name, event.name, error)
                    may_deny = bound.manifest.commit_policy == "deny"
                    action = Action("deny", "the hook failed, so it could not approve the call") if may_deny else None
                if action:
                    return Decision(bound.entry.name, action)
        return None

    async def notify_observers(self, event: HookEvent, scope: Scope) -> None:
        """Gives an event to the hooks that only observe it. An async hook gets it through its queue."""
        for bound in self._bound:
            if bound.is_bound_to(event) and not bound.decides(event):
                deliver = self._enqueue if bound.manifest.execution_mode == "async" else self._observe
                await deliver(bound, self._visible_event(bound, event, scope))

    async def drain(self, seconds: float) -> None:
        """Waits for async hooks to catch up. One that does not within `seconds` is recorded as failed."""

        async def wait(name: str, queue: asyncio.Queue[HookEvent]) -> None:
            try:
                await asyncio.wait_for(queue.join(), seconds)
            except TimeoutError:
                late = HookError(f"it was still behind {seconds:g} s after the session's end", "timeout")
                self.output.report_failure(name, "on-session-end", late)

        await asyncio.gather(*(wait(name, queue) for name, queue in self._queues.items()))

    def close(self) -> None:
        for worker in self._workers:
            worker.cancel()

    def _visible_event(self, bound: BoundHook, event: HookEvent, scope: Scope) -> HookEvent:
        """The event as this hook may see it: without the fields that it has no grant for."""
        facts = {**self._identity, "task_id": scope.labels.get("task_id"), **event.facts}
        event = event._replace(facts=facts, scope=scope)
        if not bound.entry.reads("task_io"):
            event = event._replace(task=None, answer=None)
        if not bound.entry.reads("conversation"):
            is_compacting = event.name == "on-compaction" and bound.decides(event)
            event = event._replace(earlier=None, messages=event.messages if is_compacting else None)
        return event

    async def _call(self, bound: BoundHook, event: HookEvent) -> Action | None:
        action = await bound.hook.handle(event)
        if not action:
            return None
        if action.kind == "artifact" and event.name == "on-inference":
            self.output.artifact(bound.entry.name, action.text)
            return None
        if action.kind != bound.manifest.commit_policy or not bound.decides(event):
            policy = bound.manifest.commit_policy
            raise HookError(f"it may not answer {action.kind} here; its commit_policy is {policy}", action.kind)
        return action if action.text or action.messages else None

    async def _observe(self, bound: BoundHook, event: HookEvent) -> None:
        try:
            await self._call(bound, event)
        except HookError as error:
            self.output.report_failure(bound.entry.name, event.name, error)

    async def _enqueue(self, bound: BoundHook, event: HookEvent) -> None:
        name = bound.entry.name
        if name not in self._queues:
            self._queues[name] = asyncio.Queue(QUEUE_EVENTS)
            self._workers.append(asyncio.create_task(self._work(bound, self._queues[name])))
        if self._queues[name].full() and bound.entry.on_overflow == "drop":
            self.output.report_failure(
                name, event.name, HookError(f"it is {QUEUE_EVENTS} events behind", "queue-overflow")
            )
        else:
            await self._queues[name].put(event)

    async def _work(self, bound: BoundHook, queue: asyncio.Queue[HookEvent]) -> None:
        while True:
            await self._observe(bound, await queue.get())
            queue.task_done()
