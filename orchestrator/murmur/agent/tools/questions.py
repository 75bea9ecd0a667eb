"""`murmur-tool-request-input`: the agent asks its caller something, and the task waits for the reply."""

import asyncio
from typing import Any

from murmur.agent.contract import TaskContext
from murmur.agent.tools.contract import HostCall, Invocation, TaskError, ToolResult, refused
from murmur.drivers.messages import ToolSchema
from murmur.errors import Notice
from murmur.sandbox.recorded import RecordedSandbox

REQUEST_INPUT = "murmur-tool-request-input"


class RequestInput:
    """The tool with which the model asks the task's caller a question."""

    schema = ToolSchema(
        REQUEST_INPUT,
        "Asks whoever gave you the task a question, and returns the reply. Use it only when you cannot go on without.",
        {
            "type": "object",
            "properties": {"prompt": {"type": "string", "description": "The question."}},
            "required": ["prompt"],
        },
    )

    def __init__(self, sandbox: RecordedSandbox) -> None:
        self._sandbox = sandbox
        self._seconds = sandbox.capsule.manifest.lifecycle.input_timeout_secs

    def start(self, arguments: dict[str, Any], context: TaskContext) -> Invocation:
        prompt = arguments.get("prompt")
        if not isinstance(prompt, str) or not prompt.strip():
            return refused('This tool takes {"prompt": "<question>"}.')
        if self._sandbox.capsule.manifest.lifecycle.task_acceptance == "none":
            return refused("Nobody can reply, because this capsule accepts no messages.")
        return HostCall(lambda: self._ask(self._sandbox.secrets.mask(prompt), context))

    async def _ask(self, question: str, context: TaskContext) -> ToolResult:
        hint = f"reply with `mur send {self._sandbox.layout.session_id[-8:]} TEXT`"
        self._sandbox.notify(Notice("note", f"the agent asks: {question}", hint))
        try:
            async with asyncio.timeout(self._seconds):
                return ToolResult(await context.ask(question))
        except TimeoutError:
            problem = f"the agent's question had no reply within {self._seconds} s"
            raise TaskError("E-RUN-007", problem, "raise lifecycle.input_timeout_secs") from None
