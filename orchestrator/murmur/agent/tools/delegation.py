"""`send_message`: the host gives a task to one of the capsule's peers, and brings back the answer."""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from murmur.a2a.peers import Peer
from murmur.agent.contract import TaskContext
from murmur.agent.tools.contract import SEND_MESSAGE, HostCall, Invocation, ToolResult, refused
from murmur.agent.turn_recorder import PREVIEW_CHARACTERS
from murmur.drivers.messages import ToolSchema
from murmur.errors import MurError
from murmur.ids import new_id
from murmur.sandbox.recorded import RecordedSandbox
from murmur.tasks.task import CHAIN_HEADER, TaskStatus
from murmur.text import shorten
from murmur.trace.events import A2aSend

if TYPE_CHECKING:
    from murmur.a2a.client import Client

ANSWER_CAP = 128 << 10  # characters: a sixth of a common context window

_DESCRIPTION = (
    "Gives a task to another agent, and returns its answer. The peer sees only this text, and none of your files. "
    "Calls that follow each other in one reply run at the same time."
)


class Delegation:
    """The `send_message` tool. It keeps a client and a context for each peer until the task ends."""

    def __init__(self, sandbox: RecordedSandbox, peers: Mapping[str, Peer]) -> None:
        self._sandbox = sandbox
        self._peers = peers
        self._deadline = sandbox.capsule.manifest.lifecycle.delegation_deadline_secs
        self._clients: dict[str, Client] = {}
        self._contexts: dict[str, str] = {}  # so that a threaded peer remembers this task's earlier messages
        self._questions: list[tuple[str, TaskStatus]] = []
        properties = {
            "peer": {"type": "string", "enum": sorted(peers), "description": "The agent's name."},
            "text": {"type": "string", "description": "The task, with all that is needed to do it."},
        }
        parameters = {"type": "object", "properties": properties, "required": ["peer", "text"]}
        self.schema = ToolSchema(SEND_MESSAGE, _DESCRIPTION, parameters)

    async def end_task(self) -> None:
        """Closes the clients, and cancels each peer's task that waits for a reply, or it would wait for ever."""
        clients, questions = self._clients, self._questions
        self._clients, self._contexts, self._questions = {}, {}, []
        try:
            await asyncio.gather(*(clients[name].abandon(status) for name, status in questions))
        finally:
            for client in clients.values():
                await client.aclose()

    def start(self, arguments: dict[str, Any], context: TaskContext) -> Invocation:
        name, text = arguments.get("peer"), arguments.get("text")
        if not isinstance(name, str) or not isinstance(text, str) or not text.strip():
            return refused('This tool takes {"peer": "<name>", "text": "<task>"}.')
        if name not in self._peers:
            return refused(f"There is no peer named {name}. The peers are: {', '.join(sorted(self._peers))}.")
        return HostCall(lambda: self._delegate(name, self._sandbox.secrets.mask(text), context))

    async def _delegate(self, name: str, text: str, context: TaskContext) -> ToolResult:
        status = self._pending_question(name)  # which is ours to cancel, should the reply not get through
        if status:
            self._questions.remove((name, status))
        try:
            client = self._client(name)
            try:
                async with asyncio.timeout(self._deadline):
                    status = await self._send(client, name, text, status, context)
                    async for now in client.follow(status):
                        status = now
                        if status.state == "submitted" and self._pending_question(name):
                            # The model can reply only once this call has returned.
                            raise MurError("E-A2A-003", "it was queued behind a question. Reply, then send it again.")
            except BaseException:
                if status:
                    await client.abandon(status)
                raise
        except TimeoutError:
            return ToolResult(f"{name} did not answer within {self._deadline} s.", is_error=True)
        except MurError as error:
            return ToolResult(f"The call to {name} failed: {error.message}", is_error=True)
        if not status.is_final:
            self._questions.append((name, status))
        return self._result(name, status)

    def _pending_question(self, name: str) -> TaskStatus | None:
        """The peer's task that is waiting for our reply, if there is one."""
        return next((each for peer, each in self._questions if peer == name and each.state == "input-required"), None)

    async def _send(
        self, client: "Client", name: str, text: str, asked: TaskStatus | None, context: TaskContext
    ) -> TaskStatus:
        traceparent, message_id = context.task.traceparent, new_id("msg")
        status = None
        try:
            status = await client.send(
                message_id,
                text,
                context_id=asked.context_id if asked else self._contexts.get(name),
                task_id=asked.task_id if asked else None,
                headers={"traceparent": traceparent, CHAIN_HEADER: ",".join(context.chain)},
            )
            self._contexts.setdefault(name, status.context_id)
            return status
        finally:
            event = A2aSend(
                peer=name,
                peer_url=self._shorten(self._peers[name].url),
                message_id=message_id,
                task_id=self._shorten(status.task_id) or None if status else None,
                context_id=self._shorten(status.context_id) or None if status else None,
                traceparent=traceparent,
            )
            self._sandbox.recorder.session.record(event)

    def _shorten(self, text: str) -> str:
        """Cuts a peer's text to size. It is masked first, or the cut could leave half of a secret."""
        return shorten(self._sandbox.secrets.mask(text), PREVIEW_CHARACTERS)

    def _client(self, name: str) -> "Client":
        from murmur.a2a.client import Client  # httpx is slow to load

        if name not in self._clients:
            self._clients[name] = Client(self._peers[name])
        return self._clients[name]

    def _result(self, name: str, status: TaskStatus) -> ToolResult:
        """The result that the model is given for the status of a peer's task."""
        if status.state == "completed":
            text = status.answer
        elif status.state == "input-required":
            text = f"{name} asks: {status.note}\n[murmur] Your next message to {name} is the reply."
        else:
            verdict = f"The task of {name} is {status.state}" + (f": {status.note}" if status.note else ".")
            text = "\n\n".join(filter(None, [verdict, status.answer]))
        text = self._sandbox.secrets.mask(text)  # first, or the cut could leave half of a secret
        if len(text) > ANSWER_CAP:
            text = f"{text[:ANSWER_CAP]}\n[murmur] {len(text) - ANSWER_CAP:,} characters were cut here."
        return ToolResult(text, is_error=status.state not in ("completed", "input-required"))
