"""The sandboxes that one replica holds. Each is found only by the caller that started it."""

import asyncio
import logging
from collections.abc import Sequence

from murmur.errors import MurError
from murmur.manifest.capsule import Capsule
from murmur.sandbox.arguments import bad_argument
from murmur.sandbox.remote import wire
from murmur.serve.capsules import takes_tasks
from murmur.serve.logs import log
from murmur.serve.replica import Replica
from murmur.serve.sandboxes.ceiling import Template, refused
from murmur.serve.sandboxes.served import ServedSandbox
from murmur.serve.tokens import Caller
from murmur.text import shorten

LINGER_SECONDS = 5  # for a caller to take the trace and the files of a sandbox that the server has ended
REMEMBERED = 1000  # sandboxes that the server has ended, so that a late caller learns why


class SandboxRegistry:
    """Starts sandboxes from the templates, finds them, and ends them when the server does."""

    def __init__(self, templates: Sequence[Capsule], replica: Replica) -> None:
        self._replica = replica
        self._templates = {
            each.manifest.name: Template(each, replica.settings.images, has_agent=takes_tasks(each, replica.settings))
            for each in templates
        }
        self._tasks: dict[ServedSandbox, asyncio.Task[None]] = {}
        self._held: dict[tuple[str, str], ServedSandbox] = {}
        self._ended: dict[tuple[str, str], MurError] = {}

    def offer(self, caller: Caller) -> wire.Offer:
        names = list(filter(caller.may_use, self._templates))
        agents = [agent for name in names if (agent := self._templates[name].agent)]
        return wire.Offer(templates=names, images=list(self._replica.settings.images), agents=agents)

    async def start(self, caller: Caller, settings: wire.Settings) -> ServedSandbox:
        """Returns as soon as the sandbox has a place. Raises MurError, Refusal or HeldElsewhere."""
        sandbox = ServedSandbox(caller, self._template(caller, settings.template), settings, self._replica)
        admitted = asyncio.get_running_loop().create_future()
        task = self._tasks[sandbox] = asyncio.create_task(sandbox.run(admitted))
        self._held[caller.name, sandbox.id] = sandbox
        task.add_done_callback(lambda _: self._forget(sandbox, was_admitted=admitted.done()))
        try:
            await asyncio.wait([admitted, task], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            sandbox.remove()
            raise
        if not admitted.done():
            task.result()
        return sandbox

    async def find(self, caller: Caller, sandbox_id: str) -> ServedSandbox:
        """Raises HeldElsewhere, Refusal or MurError. Another caller's sandbox is told of as one that does not exist."""
        if not (sandbox := self._held.get((caller.name, sandbox_id))):
            if cause := self._ended.get((caller.name, sandbox_id)):
                raise MurError("E-API-006", cause.message, cause.hint)
            await self._replica.locate_sandbox(caller, sandbox_id)
            hint = "it has been closed, or its lifetime has run out, or its server has stopped"
            raise MurError("E-API-006", f"there is no sandbox {sandbox_id}", hint)
        if not caller.may_use(sandbox.template.name):
            raise refused("template", f"this token may no longer use {sandbox.template.name}", "ask the operator")
        sandbox.touch()
        return sandbox

    async def until_removed(self, sandbox: ServedSandbox, seconds: float) -> bool:
        task = self._tasks.get(sandbox)
        return not task or bool((await asyncio.wait([task], timeout=seconds))[0])

    def fail_all(self, cause: str) -> None:
        for sandbox in self._tasks:
            sandbox.fail(MurError("E-RUN-001", f"the sandbox ended: {cause}", "start another"))
            self._remove_soon(sandbox)

    async def wait(self, seconds: float | None) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=seconds)

    def _remove_soon(self, sandbox: ServedSandbox) -> None:
        async def remove() -> None:
            await sandbox.changed.until(lambda: sandbox.status == "ended")
            await asyncio.sleep(LINGER_SECONDS)
            sandbox.remove()

        removing = asyncio.create_task(remove())
        self._tasks[sandbox].add_done_callback(lambda _: removing.cancel())

    def _template(self, caller: Caller, name: str | None) -> Template:
        names = self.offer(caller).templates
        hint = f"pass template= with one of {', '.join(names)}" if names else "ask the operator for another token"
        if name is None and len(names) > 1:
            raise bad_argument("template", "the server has several", hint)
        if not names or (name is not None and name not in names):
            raise refused("template", f"this token may use none named {shorten(name or '', 200)!r}", hint)
        return self._templates[name or names[0]]

    def _forget(self, sandbox: ServedSandbox, *, was_admitted: bool) -> None:
        key, task = (sandbox.caller.name, sandbox.id), self._tasks.pop(sandbox)
        del self._held[key]
        if not task.cancelled() and (error := task.exception()) and was_admitted:
            log("an internal error", logging.ERROR, error, session_id=sandbox.id)
        if sandbox.cause:
            self._ended[key] = sandbox.for_caller(sandbox.cause)
            if len(self._ended) > REMEMBERED:
                del self._ended[next(iter(self._ended))]
