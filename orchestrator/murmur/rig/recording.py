"""The file in which a case's model replies are kept. People commit it, and read its diffs."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import Field

from murmur.disk import replace_file
from murmur.drivers.messages import Block, Body, Call, PromptPrefix, Reply, Text, Usage, make_reply
from murmur.errors import MurError, io_error
from murmur.manifest.document import parse_document, read_document
from murmur.manifest.fields import Section
from murmur.manifest.validation import validate
from murmur.manifest.yaml_errors import explain_yaml_error
from murmur.text import decode_text

FORMAT = 1
RECORD_AGAIN = "record it again, with `mur rig test --record`"


class StoredCall(Section):
    name: str
    input: Any  # text, when what the model wrote is not a JSON object


class StoredReply(Section):
    """One recorded reply of a model. Call ids and reasoning are left out, since only a provider would need them."""

    text: str = ""
    tool_calls: list[StoredCall] = Field(default_factory=list)
    cut_short: bool = False
    tokens: dict[str, int] = Field(default_factory=dict)
    # For an external agent, the `Position` of the request.
    depth: int = 0
    has_tools: bool = True
    opening: str = ""
    length: int = 0

    @classmethod
    def of(cls, reply: Reply) -> Self:
        return cls(
            text=reply.message.text,
            tool_calls=[StoredCall(name=call.name, input=call.input) for call in reply.message.calls],
            cut_short=reply.stop_reason == "max_tokens",
            tokens={name: count for name, count in vars(reply.usage).items() if count is not None},
        )

    def to_reply(self, position: int) -> Reply:
        content: list[Block] = [Text(self.text)] if self.text else []
        content += [Call(f"call_{position}_{n}", call.name, call.input) for n, call in enumerate(self.tool_calls)]
        usage = Usage(**{name: self.tokens.get(name) for name in vars(Usage())})
        return make_reply(content, usage, cut_short=self.cut_short)


class StoredTask(Section):
    message: str
    replies: list[StoredReply]


class StoredMember(Section):
    agent: str = ""  # an external one
    model: str
    prompt: str
    tools: dict[str, str]
    tasks: list[StoredTask]


class Recording(Section):
    """The model replies of one case, with the prompts, tools and faults that they depend on."""

    format: int
    faults: dict[str, str] = Field(default_factory=dict)
    members: dict[str, StoredMember] = Field(default_factory=dict)
    summaries: dict[str, list[StoredReply]] = Field(default_factory=dict)  # for compaction, by member


def tool_digests(prefix: PromptPrefix) -> dict[str, str]:
    """Returns a short hash of each tool, which shows the one that has changed without storing its schema."""
    return {tool.name: Body.of_json(tool.to_json()).sha[:12] for tool in prefix.tools}


def read_recording(path: Path) -> Recording:
    """Reads a recording. Raises MurError if it is malformed, or in another format."""
    document = read_document(path)
    try:
        data = yaml.safe_load(document.text)  # by the rules that wrote it, so that the text "1e3" stays text
    except (yaml.YAMLError, ValueError):
        data = None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise MurError("E-RIG-002", f"{path} is not a recording in format {FORMAT}", f"update mur, or {RECORD_AGAIN}")
    return validate(Recording, replace(document, data=data))


def write_recording(path: Path, recording: Recording) -> None:
    """Replaces a recording's file. Raises MurError, and keeps the old file, if the new one could not be read back."""
    data = recording.model_dump(exclude_defaults=True)
    for section in data.keys() & {"members", "summaries"}:  # filled in whatever order the members ran
        data[section] = dict(sorted(data[section].items()))
    text = yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 30)
    content = f"# Written by `mur rig test --record`.\n{text}".encode()
    try:
        parse_document(decode_text(content, str(path)), path)
    except MurError as error:
        problem = f"nothing was recorded, since it could not be read back: {error.message}"
        raise MurError("E-RIG-002", problem, "split the case, or give its members scripts") from None
    try:
        path.parent.mkdir(exist_ok=True)
        replace_file(path, content)
    except OSError as error:
        raise io_error(error, f"write {path}") from None


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Writes text of several lines as a block, unless it holds a character that YAML would misread there."""
        needs_quotes = re.search("[\x85\u2028\u2029]", text) or explain_yaml_error(text)
        style = '"' if needs_quotes else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
