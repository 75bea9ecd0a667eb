"""Hands a context's tasks to its agent one at a time, with files carried in before each and out after it."""

import asyncio
from contextlib import aclosing, suppress
from dataclasses import replace

from murmur.a2a.inbox import Inbox, Ticket
from murmur.a2a.refusals import RpcError
from murmur.a2a.tasks import Envelope, File, Incoming, Status, Task
from murmur.errors import MurError
from murmur.ids import new_id
from murmur.serve.outputs import Outputs
from murmur.session.session import Session as Agent
from murmur.threads import in_thread

IN_FOLDER = "in"  # not the workdir's top, where a file could take the name of the trace


class Courier:
    """`front` is the inbox that callers see. `attached` holds, by task, the files that are still to be written."""

    def __init__(self, front: Inbox, agent: Agent, attached: dict[str, tuple[File, ...]]) -> None:
        self._front = front
        self._agent = agent
        self._attached = attached
        self._outputs = Outputs(agent.sandbox.layout.folder)

    async def perform(self, ticket: Ticket) -> None:
        task, inner = ticket.task, self._agent.queue
        if ticket.status.is_final:  # canceled while it waited, which the trace is still to show
            self._attached.pop(task.id, None)
            inner.add(task)
            self._cancel(task)
            return
        self._front.begin(ticket, on_cancel=lambda: self._cancel(task))
        status = await self._follow(task, inner.add(replace(task, text=self._unpack(task, task.text))).status)
        await self._agent.sandbox.collect()
        harvest = await in_thread(self._outputs.harvest)
        note = "; ".join(
            filter(
                None,
                [status.note, *(sync.take_warnings() if (sync := self._agent.sandbox.file_sync) else ()), harvest.note],
            )
        )
        self._front.finish(ticket, status.state, status.answer, note, harvest.files)

    async def _follow(self, task: Task, status: Status) -> Status:
        async with aclosing(self._agent.queue.follow(task.caller, status)) as changes:
            while not status.is_final:
                asking = asyncio.create_task(self._ask(task, status.note)) if status.state == "input-required" else None
                try:
                    status = await anext(changes)
                finally:
                    if asking:
                        asking.cancel()
        return status

    async def _ask(self, task: Task, question: str) -> None:
        text = await self._front.ask(question)
        try:
            text = self._unpack(task, text)
        except MurError as error:
            text += f"\n\nThe attached files were lost: {error.message}"
        with suppress(RpcError):  # the question has just timed out
            self._agent.queue.submit(Incoming(text, Envelope(new_id("msg"), task.caller), task_id=task.id))

    def _cancel(self, task: Task) -> None:
        with suppress(RpcError):  # it has ended, and only its files are still being read
            self._agent.queue.cancel(task.caller, task.id)

    def _unpack(self, task: Task, text: str) -> str:
        """Writes the files, and returns the text with their names."""
        session, files = self._agent.sandbox, self._attached.pop(task.id, ())
        folder = (session.layout.cwd / IN_FOLDER).relative_to(session.layout.folder)
        for file in files:
            session.folder.write(f"{folder}/{file.name}", file.data)
        listing = "".join(f"\n- {IN_FOLDER}/{file.name}" for file in files)
        return f"{text}\n\nAttached files:{listing}".lstrip() if files else text
