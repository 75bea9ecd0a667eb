"""`artifacts`: the drivers, tools, hooks and skills that a capsule declares."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from murmur.manifest.capabilities import Filesystem, NetworkGrant
from murmur.manifest.fields import BrokenRuleError, Section, Text, Word, missing


class State(Section):
    store: Word | None = None


class ReadGrant(Section):
    read: bool = False


class ArtifactGrants(Section):
    network: NetworkGrant | None = None
    filesystem: Filesystem | None = None
    state: State | None = None
    task_io: ReadGrant | None = None
    conversation: ReadGrant | None = None


class Gateway(Section):
    endpoint: Word | None = None
    api_key: Text | None = Field(None, repr=False)


class Artifact(Section):
    name: Word = Field(examples=["murmur-driver-anthropic"])
    version: Word = "local"
    runtime: Literal["tool", "driver", "hook", "skill"] = "tool"
    source: Word | None = None
    local_source: bool = False
    prompt_payload: bool = False
    config: dict[str, Any] | None = None
    on_overflow: Literal["drop", "block"] = "drop"
    capabilities: ArtifactGrants | None = None
    gateway: Gateway | None = None

    @field_validator("runtime", mode="before")
    @classmethod
    def _is_a_role(cls, runtime: Any) -> Any:
        if runtime in ("wasm", "native"):
            raise BrokenRuleError(f"{runtime} is how an artifact is built, not its role", "write `runtime: tool`")
        return runtime

    @model_validator(mode="after")
    def _suits_its_runtime(self) -> Self:
        if not self.source and "version" not in self.model_fields_set:
            raise missing("version", example='"1.0.0"')
        if self.source and not self.grants("local_source"):
            raise BrokenRuleError("needs local_source", "add `local_source: true`", key=("source",))
        if self.runtime == "skill" and self.config is not None:
            raise BrokenRuleError("a skill takes no config", "remove it", code="E-CAP-010", key=("config",))
        if self.runtime == "skill" and self.capabilities:
            raise BrokenRuleError("a skill is text, and takes no grants", "remove it", key=("capabilities",))
        grants = self.capabilities or ArtifactGrants()
        for key, runtime, given in (
            (("on_overflow",), "hook", "on_overflow" in self.model_fields_set),
            (("capabilities", "task_io"), "hook", grants.task_io),
            (("capabilities", "conversation"), "hook", grants.conversation),
            (("gateway",), "driver", self.gateway),
        ):
            if given and self.runtime != runtime:
                raise BrokenRuleError(f"is only for a {runtime}", f"remove it, or add `runtime: {runtime}`", key=key)
        return self

    def grants(self, flag: Literal["local_source", "prompt_payload"]) -> bool:
        """Both flags are on for a skill, and off for anything else, unless the entry says otherwise."""
        return bool(getattr(self, flag)) if flag in self.model_fields_set else self.runtime == "skill"
