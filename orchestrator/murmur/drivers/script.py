"""`murmur-driver-script`: plays replies from a YAML file, so that the real loop runs with no model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field, model_validator

from murmur.drivers.messages import Block, Call, DriverError, Message, PromptPrefix, Reply, Text, Usage, make_reply
from murmur.errors import MurError, Notify
from murmur.manifest import fields
from murmur.manifest.capsule import Capsule
from murmur.manifest.document import read_document
from murmur.manifest.model import driver_config
from murmur.manifest.validation import unknown_keys, validate


class ScriptedCall(fields.Section):
    """One tool call in a scripted reply."""

    name: fields.NonBlankText = Field(examples=["bash"])
    input: dict[str, Any] = Field(default_factory=dict)


class ScriptedReply(fields.Section):
    """One reply in a script: text, tool calls, or both."""

    text: fields.Text = ""
    tool_calls: fields.OneOrMany[ScriptedCall] = Field(default=[])

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        return data if isinstance(data, dict | list) else {"text": data}


class Script(fields.Section):
    """The replies that the script driver plays, in order."""

    replies: fields.OneOrMany[ScriptedReply] = Field(examples=["[Hello.]"])


def script_path(capsule: Capsule) -> Path:
    name = driver_config(capsule).get("script")
    if not isinstance(name, str) or not name.strip():
        key = ("inference", "driver", "config", "script")
        raise capsule.error("E-MAN-001", key, "is required", "add `config: {script: script.yaml}` under driver")
    return capsule.path(name)


def read_script(path: Path, notify: Notify) -> Script:
    document = read_document(path, hint="inference.driver.config.script is a path from the manifest's folder")
    if _is_replies_alone(document.data):
        lines = {("replies", *key): line for key, line in document.lines.items()}
        document = replace(document, data={"replies": document.data}, lines=lines)
    for warning in unknown_keys(Script, document):
        notify(warning)
    script = validate(Script, document)
    if not script.replies:
        raise MurError("E-MAN-003", f"{document.place(('replies',))}: is empty", "add a reply")
    return script


def _is_replies_alone(data: object) -> bool:
    if isinstance(data, dict):
        return "replies" not in data and not data.keys().isdisjoint(ScriptedReply.model_fields)
    return data is not None


class ScriptDriver:
    """The `Driver` that plays a script's replies in order.

    If the last reply is an answer, the script then starts again, so it can serve many tasks.
    """

    def __init__(self, script: Script, model: str) -> None:
        self.model = model
        self._replies = script.replies
        self._played = 0

    async def reply(self, prefix: PromptPrefix, messages: Sequence[Message]) -> Reply:
        if self._played == len(self._replies) and self._replies[-1].tool_calls:
            raise DriverError("the script has no more replies", "end it with a reply that is only text")
        scripted = self._replies[self._played % len(self._replies)]
        self._played += 1
        content: list[Block] = [Text(scripted.text)] if scripted.text else []
        for index, call in enumerate(scripted.tool_calls):  # ids that are the same in every run
            content.append(Call(f"call_{len(messages)}_{index}", call.name, call.input))
        return make_reply(content, Usage())

    async def close(self) -> None:
        pass
