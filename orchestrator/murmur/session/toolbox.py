"""Carries out one call of the model's: approves it, runs it, records it, and words the result."""

import asyncio
import time
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

from murmur.drivers.messages import Call, Message, Text
from murmur.network.advice import describe_denial
from murmur.session.session import Session
from murmur.session.tools import Invocation, Tool, refused

MAX_DENIAL_NOTES = 10


class Toolbox:
    def __init__(self, session: Session, tools: Iterable[Tool], concurrent: Collection[str] = ()) -> None:
        """`concurrent` names the tools whose calls need not wait for each other."""
        self._concurrent = concurrent
        self._session = session
        self._tools = {tool.schema.name: tool for tool in tools}
        self.schemas = tuple(self._tools[name].schema for name in sorted(self._tools))

    async def perform_all(self, calls: Sequence[Call]) -> list[Message]:
        """In order, since a later call may need an earlier one's files. A row of concurrent calls runs at once."""
        results = []
        for at_once, row in groupby(calls, lambda call: call.name in self._concurrent):
            if not at_once:
                results += [await self.perform(call) for call in row]
                continue
            # Every call is left to end, and so to be recorded, before a failure goes on.
            for result in await asyncio.gather(*map(self.perform, row), return_exceptions=True):
                if isinstance(result, BaseException):
                    raise result
                results.append(result)
        return results

    async def perform(self, call: Call) -> Message:
        """A call that is interrupted is still recorded."""
        await self._session.check()
        started = time.monotonic()
        invocation = self._start(call)
        try:
            await invocation.wait()
        finally:
            message = self._conclude(call, invocation, time.monotonic() - started)
        await self._session.check()
        return message

    def _start(self, call: Call) -> Invocation:
        if call.name not in self._tools:
            return refused(f"There is no tool named {call.name}. The tools are: {', '.join(self._tools) or 'none'}.")
        if isinstance(call.input, str):
            return refused("The call's input is not a JSON object. If it was cut off, send less at a time.")
        return self._tools[call.name].start(call.input)

    def _conclude(self, call: Call, invocation: Invocation, seconds: float) -> Message:
        session, result = self._session, invocation.finish()
        denials = dict.fromkeys(map(describe_denial, session.ledger.flush()))
        notes = "".join(f"\n[murmur] The network policy refused {each}." for each in list(denials)[:MAX_DENIAL_NOTES])
        message = Message("tool", (Text(session.secrets.mask(result.text + notes)),), call.id, result.is_error)
        session.record.tool_call(call, message, seconds)
        if result.shell:
            session.record.shell(result.shell)
        return message
