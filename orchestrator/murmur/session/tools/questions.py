"""`murmur-tool-request-input`: the agent asks its caller something, and the task waits for the reply."""

import asyncio
from typing import Any

from murmur.a2a.inbox import Inbox
from murmur.drivers.messages import ToolSchema
from murmur.errors import Notice
from murmur.session.session import Session
from murmur.session.tools.contract import Awaited, Invocation, TaskError, ToolResult, refused

REQUEST_INPUT = "murmur-tool-request-input"


class RequestInput:
    schema = ToolSchema(
        REQUEST_INPUT,
        "Asks whoever gave you the task a question, and returns the reply. Use it only when you cannot go on without.",
        {
            "type": "object",
            "properties": {"prompt": {"type": "string", "description": "The question."}},
            "required": ["prompt"],
        },
    )

    def __init__(self, session: Session, inbox: Inbox, seconds: int | None) -> None:
        self._session = session
        self._inbox = inbox
        self._seconds = seconds

    def start(self, arguments: dict[str, Any]) -> Invocation:
        prompt = arguments.get("prompt")
        if not isinstance(prompt, str) or not prompt.strip():
            return refused('This tool takes {"prompt": "<question>"}.')
        if not self._inbox.takes_messages:
            return refused("Nobody can reply, because this capsule accepts no messages.")
        return Awaited(lambda: self._ask(self._session.secrets.mask(prompt)))

    async def _ask(self, question: str) -> ToolResult:
        hint = f"reply with `mur send {self._session.layout.session_id[-8:]} TEXT`"
        self._session.notify(Notice("note", f"the agent asks: {question}", hint))
        try:
            async with asyncio.timeout(self._seconds):
                return ToolResult(await self._inbox.ask(question))
        except TimeoutError:
            problem = f"the agent's question had no reply within {self._seconds} s"
            raise TaskError("E-RUN-007", problem, "raise lifecycle.input_timeout_secs") from None
