"""The JSON that a hook's program reads and writes."""

from murmur.agent.hooks.contract import Action, HookError, HookEvent
from murmur.agent.transcript import message_json, parse_message
from murmur.text import compact_json, parse_json, shorten

MAX_REASON_CHARACTERS = 16_000


def encode_event(event: HookEvent) -> bytes:
    """The line of JSON that a hook's program reads on stdin."""
    granted = {
        "task": event.task,
        "answer": event.answer,
        "messages": None if event.messages is None else [*map(message_json, event.messages)],
        "earlier": event.earlier and [*map(message_json, event.earlier())],
    }
    given = {name: value for name, value in granted.items() if value is not None}
    return compact_json({"event": event.name, **event.facts, **given}) + b"\n"


def decode_action(output: bytes) -> Action | None:
    """Parses the stdout of a hook's program.

    Anything that is not understood raises HookError, since a misspelt `deny` must not allow the call.
    """
    try:
        value = parse_json(output) if output.strip() else {}
        if not isinstance(value, dict) or len(value) > 1:
            raise ValueError("it must be an object with at most one key")
        return _action(*value.popitem()) if value else None
    except ValueError as error:
        shown = shorten(output[:400].decode(errors="replace").strip(), 200)
        raise HookError(f"its output is not an action ({error}): {shown}") from None


def _action(kind: str, value: object) -> Action:
    match kind, value:
        case "deny" | "reopen-task" as stop, str(reason):
            return Action(stop, shorten(reason.strip(), MAX_REASON_CHARACTERS) or "no reason was given")
        case "artifact", str(text):
            return Action("artifact", text)
        case "replace-context", list(messages):
            return Action("replace-context", messages=[*map(parse_message, messages)])
        case "seed-context", list(messages):
            seeds = [*map(parse_message, messages)]
            if any(each.role == "tool" or each.calls or not each.text.strip() for each in seeds):
                raise ValueError("a seed is a user's or an assistant's text")
            return Action("seed-context", messages=seeds)
    raise ValueError("deny, reopen-task and artifact take text; seed-context and replace-context, a list of messages")
