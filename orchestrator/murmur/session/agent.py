"""The agent of a session: takes tasks from its inbox, and gives each to the turn loop."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from murmur.a2a.inbox import Inbox, Ticket
from murmur.a2a.peers import Peer
from murmur.a2a.store import TaskStore
from murmur.drivers.messages import Brief, Driver, Message, Text
from murmur.errors import MurError, Notice
from murmur.manifest.schema import Lifecycle
from murmur.session.conversations import Conversations
from murmur.session.delegation import Delegation
from murmur.session.layout import OUT_FOLDER
from murmur.session.outcome import Outcome
from murmur.session.prompt import INVENTORY_FILE, SystemPrompt, inventory
from murmur.session.questions import REQUEST_INPUT, RequestInput
from murmur.session.session import Session
from murmur.session.shell import shell_tools
from murmur.session.tasks import TASK_FILE, Task
from murmur.session.toolbox import Toolbox
from murmur.session.tools import TaskError, Tool
from murmur.session.turns import TurnLoop
from murmur.trace.events import SessionStart

RESULT_FILE = f"{OUT_FOLDER}/result.txt"
LINGER_SECONDS = 3  # longer than the two that a polling script commonly sleeps


@dataclass(frozen=True)
class AgentPlan:
    driver: Driver
    prompt: SystemPrompt
    max_turns: int
    lifecycle: Lifecycle
    first_task_seconds: float  # how long a capsule that does not sleep waits for one
    peers: Mapping[str, Peer] = field(default_factory=dict)


class Agent:
    def __init__(self, session: Session, plan: AgentPlan, store: TaskStore) -> None:
        lifecycle = plan.lifecycle
        self.session = session
        self.inbox = Inbox(lifecycle, store, session.record.expect_task)
        self.sleeps = lifecycle.after_task == "sleep"
        self.model = plan.driver.model
        self._plan = plan
        self._conversations = Conversations(session.notify) if lifecycle.conversation == "threaded" else None
        self._delegation = Delegation(session, plan.peers, self.inbox.id, lifecycle.delegation_deadline_secs)
        toolbox = Toolbox(session, self._tools(), concurrent=[self._delegation.schema.name])
        self.brief = Brief(session.secrets.mask(plan.prompt.with_preamble(session.capsule)), toolbox.schemas)
        self._loop = TurnLoop(plan.driver, self.brief, toolbox, session.record, plan.max_turns)

    async def run(self, on_ready: Callable[[], object] = lambda: None) -> Outcome:
        """`on_ready` is called once the sandbox is up."""
        session, prompt = self.session, self._plan.prompt
        start = SessionStart(
            model=self.model,
            max_turns=self._plan.max_turns,
            tools_declared=tuple(tool.name for tool in self.brief.tools),
            system_prompt_source=prompt.source,
            system_prompt_sha256=prompt.sha,
        )
        outcome = Outcome("failed")
        try:
            outcome = await session.run(start, lambda: self._serve(on_ready))
        finally:
            problem = session.secrets.mask(outcome.problem or "the capsule was stopped")
            self.inbox.abandon("failed" if outcome.state == "failed" else "canceled", problem)
        self._write_result(outcome)  # again, now that nothing in the sandbox can replace it
        if not self.sleeps and outcome.status != "canceled":
            await self.inbox.linger(LINGER_SECONDS)
        return outcome

    def _tools(self) -> list[Tool]:
        tools: list[Tool] = [*shell_tools(self.session)]
        if self._plan.peers:
            tools.append(self._delegation)
        if self.session.capsule.manifest.find_artifact(REQUEST_INPUT):
            tools.append(RequestInput(self.session, self.inbox, self._plan.lifecycle.input_timeout_secs))
        return tools

    async def _serve(self, on_ready: Callable[[], object]) -> Outcome:
        self.session.folder.write(INVENTORY_FILE, inventory(self.session.capsule, self.session.layout, self.brief))
        on_ready()
        outcome = Outcome("ok")
        try:
            while ticket := await self._next_task():
                outcome = await self._perform(ticket)
                if not self.sleeps and self.inbox.is_empty:
                    break
        finally:
            self.inbox.close()
        return outcome

    async def _next_task(self) -> Ticket | None:
        """None when a sleeping capsule is told to stop, which is how it is meant to end."""
        seconds = None if self.sleeps or not self.inbox.is_empty else self._plan.first_task_seconds
        if seconds:
            self.session.notify(Notice("note", f"no task was given; waiting {seconds:g} s for a message"))
        try:
            async with asyncio.timeout(seconds):
                return await self.inbox.take()
        except TimeoutError:
            hint = "pass --task, or allow longer with MURMUR_A2A_TIMEOUT_SECS"
            raise MurError("E-RUN-007", f"no task arrived within {seconds:g} s", hint) from None
        except asyncio.CancelledError as stop:
            if self.sleeps and self.session.explain(stop).status == "canceled":
                return None
            raise

    async def _perform(self, ticket: Ticket) -> Outcome:
        """If this raises, the session is ending, and closes the task's record with its own."""
        session, mask = self.session, self.session.secrets.mask
        task = replace(ticket.task, text=mask(ticket.task.text))
        session.record.start_task(task, joins_trace=session.capsule.manifest.observability.propagation == "w3c")
        outcome = Outcome("canceled") if ticket.status.is_final else await self._work(ticket, task)
        await session.gate.settle()
        session.ledger.flush()
        self._write_result(outcome)
        if self._conversations:
            self._write_result(outcome, f"{OUT_FOLDER}/result_{task.id}.txt")
        session.record.end_task(outcome)
        self.inbox.finish(ticket, outcome.state, mask(outcome.answer), mask(outcome.problem or ""))
        return outcome

    async def _work(self, ticket: Ticket, task: Task) -> Outcome:
        """The conversation is an asyncio task of its own, so that a caller can cancel it and not the session."""
        conversing = asyncio.create_task(self._converse(task))
        self._delegation.begin_task(task)
        try:
            self.inbox.begin(ticket, on_cancel=lambda: conversing.cancelling() or conversing.cancel())
            return await conversing
        except TaskError as error:
            return Outcome("failed", error=error)
        except asyncio.CancelledError:
            if (serving := asyncio.current_task()) and serving.cancelling():
                raise
            return Outcome("canceled")
        finally:
            conversing.cancel()
            await self._delegation.end_task()

    async def _converse(self, task: Task) -> Outcome:
        self.session.folder.write(TASK_FILE, task.text)
        history = self._conversations.recall(task) if self._conversations else []
        messages = [*history, Message("user", (Text(task.text),))]
        outcome = await self._loop.run(messages)
        if self._conversations and outcome.status == "ok":  # any other may end in a call that has no result
            self._conversations.keep(task, messages)
        return outcome

    def _write_result(self, outcome: Outcome, name: str = RESULT_FILE) -> None:
        try:
            self.session.folder.write(name, self.session.secrets.mask(outcome.result_text))
        except MurError as error:
            self.session.notify(Notice("warning", error.message, f"the result was: {outcome.result_text}"))
