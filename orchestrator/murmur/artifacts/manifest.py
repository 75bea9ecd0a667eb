"""An artifact's own `murmur.yaml`."""

import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, cast

from pydantic import AfterValidator, Field, field_validator, model_validator

from murmur.artifacts.identity import checked_name, checked_version
from murmur.manifest.document import Document, read_document
from murmur.manifest.fields import BrokenRuleError, Many, Section, Text, Word
from murmur.text import read_text

Name = Annotated[Word, AfterValidator(checked_name)]
Version = Annotated[Word, AfterValidator(checked_version)]
Runtime = Literal["tool", "driver", "hook", "skill"]
Binding = Literal[
    "on-stage",
    "on-session-start",
    "on-task-start",
    "on-inference",
    "on-tool-call",
    "on-shell",
    "on-compaction",
    "on-task-end",
    "on-session-end",
]
CommitPolicy = Literal["none", "deny", "seed-context", "replace-context", "reopen-task", "write-manifests"]

_COMMITS_AT = {
    "deny": ("on-tool-call", "on-shell"),
    "seed-context": ("on-task-start",),
    "replace-context": ("on-compaction",),
    "reopen-task": ("on-task-end",),
    "write-manifests": ("on-stage",),
}


class ArtifactManifest(Section):
    name: Name = Field(examples=["word-count"])
    version: Version = Field(examples=['"0.1.0"'])
    runtime: Runtime = "tool"
    implementation: Literal["native", "wasm"] = "native"
    description: Text = ""
    input_schema: dict[str, Any] | None = None
    requires_files: Many[Word] = Field(default_factory=list)
    binding: Binding | None = None  # None: every event
    execution_mode: Literal["blocking", "async"] = "blocking"
    commit_policy: CommitPolicy = "none"

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}"

    @field_validator("input_schema", mode="before")
    @classmethod
    def _is_plain_json(cls, schema: Any) -> Any:
        try:
            schema = json.loads(json.dumps(json.loads(schema) if isinstance(schema, str) else schema, allow_nan=False))
        except (ValueError, RecursionError) as error:
            raise BrokenRuleError(f"is not JSON: {error}", "write the schema as a YAML map") from None
        if isinstance(schema, dict) and schema.setdefault("type", "object") != "object":
            raise BrokenRuleError("must describe an object", "write `type: object`, with the input in `properties`")
        return schema

    @model_validator(mode="after")
    def _suits_its_runtime(self) -> Self:
        for name in ("binding", "execution_mode", "commit_policy"):
            if name in self.model_fields_set and self.runtime != "hook":
                raise BrokenRuleError("is only for a hook", "remove it, or add `runtime: hook`", key=(name,))
        if events := _COMMITS_AT.get(self.commit_policy):
            key = ("commit_policy",)
            if self.execution_mode == "async":
                raise BrokenRuleError("an async hook cannot commit", "write `execution_mode: blocking`", key=key)
            if self.binding and self.binding not in events:
                problem = f"{self.commit_policy} cannot happen at {self.binding}"
                raise BrokenRuleError(problem, f"bind the hook to {' or '.join(events)}", key=key)
        return self


@dataclass(frozen=True)
class InMemory:
    """A file that is not on disk, read by the rules for those that are. Errors call it `place`."""

    place: str
    data: bytes

    def text(self) -> str:
        return read_text(cast(Path, self))

    def document(self) -> Document:
        return read_document(cast(Path, self))

    def open(self, mode: Literal["rb"]) -> io.BytesIO:
        return io.BytesIO(self.data)

    def __str__(self) -> str:
        return self.place
