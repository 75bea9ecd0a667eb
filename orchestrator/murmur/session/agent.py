"""The agent of a session: takes tasks from its queue, and gives each to the turn loop."""

import asyncio
from dataclasses import dataclass, replace

from murmur.drivers.messages import Brief, Driver, Message, Text
from murmur.errors import MurError, Notice
from murmur.manifest.schema import Lifecycle
from murmur.session.layout import OUT_FOLDER
from murmur.session.outcome import Outcome
from murmur.session.prompt import INVENTORY_FILE, SystemPrompt, inventory
from murmur.session.session import Session
from murmur.session.shell import shell_tools
from murmur.session.tasks import TASK_FILE, Task
from murmur.session.toolbox import Toolbox
from murmur.session.turns import TurnLoop
from murmur.trace.events import SessionStart

RESULT_FILE = f"{OUT_FOLDER}/result.txt"


@dataclass(frozen=True)
class AgentPlan:
    driver: Driver
    prompt: SystemPrompt
    max_turns: int
    lifecycle: Lifecycle
    first_task_seconds: float  # how long a capsule that does not sleep waits for one


class Agent:
    def __init__(self, session: Session, plan: AgentPlan) -> None:
        self.session = session
        self.tasks: asyncio.Queue[Task] = asyncio.Queue()
        self.sleeps = plan.lifecycle.after_task == "sleep"
        self.model = plan.driver.model
        self._plan = plan
        toolbox = Toolbox(session, shell_tools(session))
        self.brief = Brief(session.secrets.mask(plan.prompt.with_preamble(session.capsule)), toolbox.schemas)
        self._loop = TurnLoop(plan.driver, self.brief, toolbox, session.record, plan.max_turns)

    async def run(self) -> Outcome:
        session, prompt = self.session, self._plan.prompt
        start = SessionStart(
            model=self.model,
            max_turns=self._plan.max_turns,
            tools_declared=tuple(tool.name for tool in self.brief.tools),
            system_prompt_source=prompt.source,
            system_prompt_sha256=prompt.sha,
        )
        outcome = await session.run(start, self._serve)
        self._write_result(outcome)  # again, now that nothing in the sandbox can replace it
        return outcome

    async def _serve(self) -> Outcome:
        self.session.folder.write(INVENTORY_FILE, inventory(self.session.capsule, self.session.layout, self.brief))
        outcome = Outcome("ok")
        while task := await self._next_task():
            outcome = await self._perform(task)
            if not self.sleeps and self.tasks.empty():
                break
        return outcome

    async def _next_task(self) -> Task | None:
        """None when a sleeping capsule is told to stop, which is how it is meant to end."""
        if not self.tasks.empty():
            return self.tasks.get_nowait()
        seconds = None if self.sleeps else self._plan.first_task_seconds
        if seconds:
            self.session.notify(Notice("note", f"no task was given; waiting {seconds:g} s for a message"))
        try:
            return await asyncio.wait_for(self.tasks.get(), seconds)
        except TimeoutError:
            hint = "pass --task, or allow longer with MURMUR_A2A_TIMEOUT_SECS"
            raise MurError("E-RUN-007", f"no task arrived within {seconds:g} s", hint) from None
        except asyncio.CancelledError as stop:
            if self.sleeps and self.session.explain(stop).status == "canceled":
                return None
            raise

    async def _perform(self, task: Task) -> Outcome:
        """If this raises, the session is ending, and closes the task's record with its own."""
        session = self.session
        task = replace(task, text=session.secrets.mask(task.text))
        session.record.start_task(task)
        session.folder.write(TASK_FILE, task.text)
        outcome = await self._loop.run([Message("user", (Text(task.text),))])
        await session.gate.settle()
        session.ledger.flush()
        self._write_result(outcome)
        session.record.end_task(outcome)
        return outcome

    def _write_result(self, outcome: Outcome) -> None:
        try:
            self.session.folder.write(RESULT_FILE, self.session.secrets.mask(outcome.result_text))
        except MurError as error:
            self.session.notify(Notice("warning", error.message, f"the result was: {outcome.result_text}"))
