"""An artifact's own `murmur.yaml`."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from murmur.artifacts.identity import checked_name, checked_version
from murmur.manifest.fields import InvalidValueError, NonBlankText, OneOrMany, Section, Text
from murmur.text import is_too_deep

Name = Annotated[NonBlankText, AfterValidator(checked_name)]
Version = Annotated[NonBlankText, AfterValidator(checked_version)]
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
    """An artifact's own `murmur.yaml`: its name and role, a tool's input schema, and a hook's binding."""

    name: Name = Field(examples=["word-count"])
    version: Version = Field(examples=['"0.1.0"'])
    runtime: Runtime = "tool"
    implementation: Literal["native", "wasm"] = "native"
    description: Text = ""
    input_schema: dict[str, Any] | None = None
    requires_files: OneOrMany[NonBlankText] = Field(default_factory=list)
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
            raise InvalidValueError(f"is not JSON: {error}", "write the schema as a YAML map") from None
        if is_too_deep(schema):
            raise InvalidValueError("is nested too deeply", "describe a flatter input")
        if isinstance(schema, dict) and schema.setdefault("type", "object") != "object":
            raise InvalidValueError("must describe an object", "write `type: object`, with the input in `properties`")
        return schema

    @model_validator(mode="after")
    def _suits_its_runtime(self) -> Self:
        for name in ("binding", "execution_mode", "commit_policy"):
            if name in self.model_fields_set and self.runtime != "hook":
                raise InvalidValueError("is only for a hook", "remove it, or add `runtime: hook`", key=(name,))
        if events := _COMMITS_AT.get(self.commit_policy):
            key = ("commit_policy",)
            if self.execution_mode == "async":
                raise InvalidValueError("an async hook cannot commit", "write `execution_mode: blocking`", key=key)
            if self.binding and self.binding not in events:
                problem = f"{self.commit_policy} cannot happen at {self.binding}"
                raise InvalidValueError(problem, f"bind the hook to {' or '.join(events)}", key=key)
        return self
