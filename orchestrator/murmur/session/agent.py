"""The agent of a session: takes tasks from its inbox, and gives each to the turn loop."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field, replace

from murmur.a2a.inbox import Inbox, Ticket
from murmur.a2a.peers import Peer
from murmur.a2a.store import TaskStore
from murmur.errors import MurError, Notice
from murmur.manifest.schema import Lifecycle
from murmur.session.conversation.assembly import Assembly, DialoguePlan
from murmur.session.conversation.dialogue import Dialogue
from murmur.session.layout import OUT_FOLDER
from murmur.session.outcome import Outcome
from murmur.session.session import Session
from murmur.session.tasks import TASK_FILE, Task
from murmur.session.tools.contract import Tool
from murmur.session.tools.delegation import Delegation
from murmur.session.tools.questions import REQUEST_INPUT, RequestInput
from murmur.session.tools.shell import shell_tools
from murmur.trace.events import SessionStart

RESULT_FILE = f"{OUT_FOLDER}/result.txt"
LINGER_SECONDS = 3  # longer than the two that a polling script commonly sleeps


@dataclass(frozen=True)
class AgentPlan:
    dialogue: DialoguePlan
    lifecycle: Lifecycle
    first_task_seconds: float  # how long a capsule that does not sleep waits for one
    peers: Mapping[str, Peer] = field(default_factory=dict)


class Agent:
    def __init__(self, session: Session, plan: AgentPlan, store: TaskStore) -> None:
        lifecycle = plan.lifecycle
        self.session = session
        self.inbox = Inbox(lifecycle, store, session.record.expect_task)
        self.sleeps = lifecycle.after_task == "sleep"
        self.model = plan.dialogue.driver.model
        self._plan = plan
        self._delegation = Delegation(session, plan.peers, self.inbox.id, lifecycle.delegation_deadline_secs)
        self._assembly = Assembly(session, plan.dialogue, self._tools(), concurrent=[self._delegation.schema.name])
        self.tool_names = self._assembly.tool_names
        self.skills = sum(each.entry.runtime == "skill" for each in plan.dialogue.kit.artifacts)

    async def run(self, on_ready: Callable[[], object] = lambda: None) -> Outcome:
        """`on_ready` is called once the sandbox is up."""
        session, prompt = self.session, self._plan.dialogue.prompt
        start = SessionStart(
            model=self.model,
            max_turns=self._plan.dialogue.max_turns,
            tools_declared=self.tool_names,
            system_prompt_source=prompt.source,
            system_prompt_sha256=prompt.sha,
        )
        outcome = Outcome("failed")
        try:
            async with aclosing(self._assembly):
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
        outcome = Outcome("ok")
        async with self._assembly.running(lambda: outcome) as dialogue:
            on_ready()
            try:
                while ticket := await self._next_task():
                    outcome = await self._perform(ticket, dialogue)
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

    async def _perform(self, ticket: Ticket, dialogue: Dialogue) -> Outcome:
        """If this raises, the session is ending, and closes the task's record with its own."""
        session, mask = self.session, self.session.secrets.mask
        task = replace(ticket.task, text=mask(ticket.task.text))
        session.record.start_task(task, joins_trace=session.capsule.manifest.observability.propagation == "w3c")
        outcome = Outcome("canceled") if ticket.status.is_final else await self._work(ticket, task, dialogue)
        await dialogue.conclude(task, outcome)
        await session.gate.settle()
        session.ledger.flush()
        self._write_result(outcome)
        if self._plan.lifecycle.conversation == "threaded":
            self._write_result(outcome, f"{OUT_FOLDER}/result_{task.id}.txt")
        session.record.end_task(outcome)
        self.inbox.finish(ticket, outcome.state, mask(outcome.answer), mask(outcome.problem or ""))
        return outcome

    async def _work(self, ticket: Ticket, task: Task, dialogue: Dialogue) -> Outcome:
        """The conversation is an asyncio task of its own, so that a caller can cancel it and not the session."""
        self.session.folder.write(TASK_FILE, task.text)
        conversing = asyncio.create_task(dialogue.run(task))
        self._delegation.begin_task(task)
        try:
            self.inbox.begin(ticket, on_cancel=lambda: conversing.cancelling() or conversing.cancel())
            return await conversing
        except asyncio.CancelledError:
            if (serving := asyncio.current_task()) and serving.cancelling():
                raise
            return Outcome("canceled")
        finally:
            conversing.cancel()
            await self._delegation.end_task()

    def _write_result(self, outcome: Outcome, name: str = RESULT_FILE) -> None:
        try:
            self.session.folder.write(name, self.session.secrets.mask(outcome.result_text))
        except MurError as error:
            self.session.notify(Notice("warning", error.message, f"the result was: {outcome.result_text}"))
