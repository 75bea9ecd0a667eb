"""Once the sandbox is up, starts a capsule's hooks and tools, and joins them to the turn loop."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from typing import NamedTuple

from murmur.drivers.messages import Brief, Driver
from murmur.hooks.contract import HookEvent
from murmur.hooks.dispatch import Bound, Hooks
from murmur.manifest.artifacts import HOOK_SECONDS
from murmur.session.conversation.dialogue import Dialogue
from murmur.session.conversation.history import History
from murmur.session.conversation.prompt import INVENTORY_FILE, SystemPrompt, inventory
from murmur.session.conversation.turns import TurnLoop
from murmur.session.conversation.window import Window
from murmur.session.hooks.output import HookOutput
from murmur.session.outcome import Outcome
from murmur.session.session import Session
from murmur.session.tools.contract import Tool
from murmur.session.tools.kit import Kit
from murmur.session.tools.toolbox import Toolbox

PARTING_SECONDS = 3  # for hooks to hear of an end that was not planned


class DialoguePlan(NamedTuple):
    driver: Driver
    prompt: SystemPrompt
    summary_prompt: str | None
    max_turns: int
    kit: Kit
    history: History
    in_a_copy: bool


class Assembly:
    """What only some capsules have is imported only for those."""

    def __init__(
        self, session: Session, plan: DialoguePlan, tools: Sequence[Tool], concurrent: Collection[str]
    ) -> None:
        """`tools` are those that come from no artifact's files."""
        self.tool_names = tuple(sorted({*(tool.schema.name for tool in tools), *plan.kit.tool_names}))
        self._session = session
        self._plan = plan
        self._tools = tools
        self._concurrent = concurrent
        self._sandboxes = AsyncExitStack()

    @asynccontextmanager
    async def running(self, outcome: Callable[[], Outcome]) -> AsyncIterator[Dialogue]:
        """`outcome` gives the session's, once its tasks are done."""
        async with AsyncExitStack() as held:
            hooks = held.enter_context(closing(await self._start_hooks()))  # before anything else runs in the workdir
            dialogue = self._join(hooks, await self._start_tools(held))
            facts = {"model": self._plan.driver.model, "tools": [tool.name for tool in dialogue.loop.brief.tools]}
            await hooks.tell(HookEvent("on-session-start", facts))
            try:
                yield dialogue
            except BaseException as error:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._part(hooks, self._session.explain(error)), PARTING_SECONDS)
                raise
            await self._part(hooks, outcome())

    async def aclose(self) -> None:
        """Stops the hooks' sandboxes. Call it outside the session's work, where a stop cannot cut it short."""
        await self._sandboxes.aclose()

    async def _start_hooks(self) -> Hooks:
        session, plan, output = self._session, self._plan, HookOutput(self._session)
        bound: list[Bound] = []
        if plan.kit.hooks:
            from murmur.session.hooks.starter import HookStarter

            starter = HookStarter(session, output, plan.driver, self._sandboxes)
            bound = await starter.start(plan.kit.hooks, plan.summary_prompt, in_a_copy=plan.in_a_copy)
        manifest = session.capsule.manifest
        identity = {
            "session_id": session.layout.session_id,
            "capsule_name": manifest.name,
            "capsule_version": manifest.version,
        }
        return Hooks(bound, output, lambda: {**identity, "task_id": session.record.task_id})

    async def _start_tools(self, held: AsyncExitStack) -> list[Tool]:
        if not self._plan.kit.tools:
            return [*self._tools]

        from murmur.session.tools.equipment import equip

        return [*self._tools, *await equip(self._session, self._plan.kit.tools, self.tool_names, held)]

    def _join(self, hooks: Hooks, tools: Sequence[Tool]) -> Dialogue:
        session, plan, record = self._session, self._plan, self._session.record
        manifest, inference = session.capsule.manifest, session.capsule.manifest.inference
        if inference and inference.pricing:
            record.set_prices(plan.driver.model, inference.pricing)
        toolbox = Toolbox(session, tools, hooks, self._concurrent)
        brief = Brief(session.secrets.mask(plan.prompt.with_preamble(session.capsule)), toolbox.schemas)
        session.folder.write(INVENTORY_FILE, inventory(session.capsule, session.layout, brief))
        window, budget = Window(session, brief, hooks, plan.summary_prompt), inference.budget if inference else None
        loop = TurnLoop(plan.driver, brief, toolbox, window, hooks, record, session.secrets, plan.max_turns, budget)
        return Dialogue(loop, window, hooks, plan.history, record, manifest.max_task_reopens)

    async def _part(self, hooks: Hooks, outcome: Outcome) -> None:
        await hooks.tell(HookEvent("on-session-end", {"status": outcome.status, **self._session.record.totals}))
        await hooks.drain(HOOK_SECONDS)
