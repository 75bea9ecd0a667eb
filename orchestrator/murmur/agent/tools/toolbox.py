"""Carries out the model's tool calls: has hooks approve each, runs it, records it, and returns the result."""

import asyncio
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from murmur.agent.contract import TaskContext
from murmur.agent.hooks import hook_events
from murmur.agent.hooks.contract import HookEvent
from murmur.agent.hooks.dispatch import Decision, Hooks
from murmur.agent.tools.contract import Invocation, Tool, refused
from murmur.agent.tools.shell import ShellTool
from murmur.agent.turn_recorder import call_event
from murmur.drivers.messages import Call, Message, Text
from murmur.network.advice import describe_denial
from murmur.sandbox.recorded import RecordedSandbox
from murmur.trace.events import SkillCall
from murmur.trace.recorder import Scope

MAX_DENIAL_NOTES = 10
NOT_WHOLE = (
    "The call was not run: its input was cut off at the token limit, or is not a JSON object. "
    "If it was long, send less at a time."
)


class Toolbox:
    """A session's tools, and the one path by which they are called."""

    def __init__(
        self, sandbox: RecordedSandbox, tools: Iterable[Tool], hooks: Hooks, concurrent: Collection[str] = ()
    ) -> None:
        """`concurrent` names the tools whose calls need not wait for each other."""
        self._concurrent = concurrent
        self._sandbox = sandbox
        self._hooks = hooks
        self._tools = {tool.schema.name: tool for tool in tools}
        self.schemas = tuple(self._tools[name].schema for name in sorted(self._tools))

    async def run_calls(self, calls: Sequence[Call], context: TaskContext) -> list[Message]:
        """Runs the calls of one reply, and returns their results.

        They run in order, since a later call may need an earlier one's files. Concurrent calls that are next to each
        other run at once.
        """
        self._sandbox.record_connection = context.scope.record
        results = []
        for is_concurrent, group in groupby(calls, lambda call: call.name in self._concurrent):
            if not is_concurrent:
                results += [await self.run_call(call, context) for call in group]
                continue
            # Every call is left to end, and so to be recorded, before a failure goes on.
            running = (self.run_call(call, context) for call in group)
            for result in await asyncio.gather(*running, return_exceptions=True):
                if isinstance(result, BaseException):
                    raise result
                results.append(result)
        return results

    async def run_call(self, call: Call, context: TaskContext) -> Message:
        """Runs one call, and returns its result. A call that is interrupted is still recorded."""
        await self._sandbox.check()
        denial = await self._denial(call, context.scope)
        started = time.monotonic()
        invocation = self._start(call, denial, context)
        try:
            await invocation.wait()
        finally:
            message, after_events = self._finish(call, invocation, time.monotonic() - started, denial, context.scope)
        for event in after_events:
            await self._hooks.notify_observers(event, context.scope)
        await self._sandbox.check()
        return message

    async def _denial(self, call: Call, scope: Scope) -> Decision | None:
        turn, tool = scope.labels["turn"], self._tools.get(call.name)
        if not tool or isinstance(call.input, str):
            return None  # it will not run in any case
        before_events = [hook_events.before_call(turn, call)]
        if isinstance(tool, ShellTool) and isinstance(command := call.input.get("command"), str):
            with suppress(ValueError):
                before_events.append(hook_events.before_command(turn, command, tool.argv(command)))
        for event in before_events:
            if denial := await self._hooks.ask(event, scope):
                return denial
        return None

    def _start(self, call: Call, denial: Decision | None, context: TaskContext) -> Invocation:
        if denial:
            return refused(f"The hook {denial.hook_name} denied this call: {denial.action.text}")
        if call.name not in self._tools:
            return refused(f"There is no tool named {call.name}. The tools are: {', '.join(self._tools) or 'none'}.")
        if isinstance(call.input, str):
            return refused(NOT_WHOLE)
        return self._tools[call.name].start(call.input, context)

    def _finish(
        self, call: Call, invocation: Invocation, seconds: float, denial: Decision | None, scope: Scope
    ) -> tuple[Message, list[HookEvent]]:
        """Records a call. Returns the result for the model, and the events for the hooks."""
        sandbox, result = self._sandbox, invocation.finish()
        denials = dict.fromkeys(map(describe_denial, sandbox.batcher.flush()))
        notes = "".join(f"\n[murmur] The network policy refused {each}." for each in list(denials)[:MAX_DENIAL_NOTES])
        message = Message("tool", (Text(sandbox.secrets.mask(result.text + notes)),), call.id, result.is_error)
        if result.is_skill:
            size, ms = len(message.text.encode()), round(seconds * 1000)
            scope.record(SkillCall(skill_name=call.name, output_bytes=size, duration_ms=ms, status="ok"))
            return message, []
        event = replace(call_event(scope, call, message, seconds), denied_by=denial.hook_name if denial else None)
        after_events = [hook_events.after_call(scope.record(event))]
        if result.command:
            result.command.close()  # only now, since readers expect a command's event after that of its call
            ran = replace(result.command.event(sandbox.secrets.mask(result.line)), turn=scope.labels["turn"])
            after_events.append(hook_events.after_command(ran, message.text))
        return message, after_events
