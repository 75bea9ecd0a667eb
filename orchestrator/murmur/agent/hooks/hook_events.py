"""Builds the events that hooks get for a turn and its calls."""

from collections.abc import Sequence

from murmur.agent.hooks.contract import HookEvent
from murmur.drivers.messages import Call, Message
from murmur.trace import events


def after_reply(turn: events.Inference, messages: Sequence[Message]) -> HookEvent:
    counts = ("input_tokens", "output_tokens", "cached_tokens", "cost_usd", "duration_ms")
    facts = _pick(turn, "turn", "decision", "tool_name", *counts) | {"output": messages[-1].text}
    return HookEvent("on-inference", facts, messages=tuple(messages))


def before_call(turn: int, call: Call) -> HookEvent:
    return HookEvent("on-tool-call", {"stage": "before", "turn": turn, "tool_name": call.name, "input": call.input})


def before_command(turn: int, command: str, argv: list[str]) -> HookEvent:
    return HookEvent("on-shell", {"stage": "before", "turn": turn, "command": command, "argv": argv})


def after_call(call: events.ToolCall) -> HookEvent:
    facts = _pick(call, "turn", "tool_name", "input", "status", "denied_by", "output_bytes", "duration_ms")
    return HookEvent("on-tool-call", {"stage": "after"} | facts)


def after_command(command: events.Shell, output: str) -> HookEvent:
    facts = _pick(command, "turn", "command", "binary", "exit_code", "timed_out", "duration_ms")
    return HookEvent("on-shell", {"stage": "after"} | facts | {"output": output})


def _pick(event: events.Event, *names: str) -> dict[str, object]:
    return {name: getattr(event, name) for name in names}
