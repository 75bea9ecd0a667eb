"""`artifacts`: the drivers, tools, hooks and skills that a capsule declares."""

import json
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from murmur.manifest.capabilities import Filesystem, Limits, NetworkGrant
from murmur.manifest.fields import ArtifactName, CommandLine, InvalidValueError, NonBlankText, Section, Text, missing

HOOK_SECONDS = 30
MAX_CONFIG_BYTES = 100_000  # it travels in a variable, and Linux allows one 128 KiB


class State(Section):
    """An artifact's `capabilities.state`: the store in which a hook keeps files between sessions."""

    store: NonBlankText | None = None


class ReadGrant(Section):
    """Whether a hook may read something, such as the task or the conversation."""

    read: bool = False


class ArtifactGrants(Section):
    """An artifact's own `capabilities`, as opposed to the capsule's."""

    network: NetworkGrant | None = None
    filesystem: Filesystem | None = None
    state: State | None = None
    task_io: ReadGrant | None = None
    conversation: ReadGrant | None = None
    limits: Limits | None = None


class McpServer(Section):
    """An artifact's `mcp`: the command that starts an MCP server in the sandbox."""

    command: CommandLine = Field(examples=["[python3, server.py]"])
    env: dict[str, Text] = Field(default_factory=dict)


class Gateway(Section):
    """A driver's `gateway`: another place for `inference.endpoint` and `inference.api_key`."""

    endpoint: NonBlankText | None = None
    api_key: Text | None = Field(None, repr=False)
    keyless: bool = False  # Murmur's way to say that there is no `api_key`


class Artifact(Section):
    """One entry of `artifacts`: a driver, tool, hook or skill that the capsule declares."""

    name: ArtifactName = Field(examples=["murmur-driver-anthropic"])
    version: NonBlankText = "local"
    runtime: Literal["tool", "driver", "hook", "skill"] = "tool"
    source: NonBlankText | None = None
    local_source: bool = False
    prompt_payload: bool = False
    config: dict[str, Any] | None = None
    on_overflow: Literal["drop", "block"] = "drop"
    capabilities: ArtifactGrants | None = None
    gateway: Gateway | None = None
    mcp: McpServer | None = None

    @field_validator("runtime", mode="before")
    @classmethod
    def _is_a_role(cls, runtime: Any) -> Any:
        if runtime in ("wasm", "native"):
            raise InvalidValueError(f"{runtime} is how an artifact is built, not its role", "write `runtime: tool`")
        return runtime

    @field_validator("config")
    @classmethod
    def _is_json(cls, config: dict[str, Any]) -> dict[str, Any]:
        try:
            size = len(json.dumps(config, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise InvalidValueError(f"is not JSON: {error}", "quote the value", code="E-CAP-010") from None
        if size > MAX_CONFIG_BYTES:
            raise InvalidValueError(f"is over {MAX_CONFIG_BYTES:,} bytes", "move it to a file", code="E-CAP-010")
        return config

    @model_validator(mode="after")
    def _suits_its_runtime(self) -> Self:
        self.at_most_one("source", "mcp")
        if not self.source and not self.mcp and "version" not in self.model_fields_set:
            raise missing("version", example='"1.0.0"')
        if self.source and not self.grants("local_source"):
            raise InvalidValueError("needs local_source", "add `local_source: true`", key=("source",))
        if self.runtime == "skill" and self.config is not None:
            raise InvalidValueError("a skill takes no config", "remove it", code="E-CAP-010", key=("config",))
        if self.runtime == "skill" and self.capabilities:
            raise InvalidValueError("a skill is text, and takes no grants", "remove it", key=("capabilities",))
        grants = self.capabilities or ArtifactGrants.model_construct()
        for key, runtime, given in (
            (("on_overflow",), "hook", "on_overflow" in self.model_fields_set),
            (("capabilities", "task_io"), "hook", grants.task_io),
            (("capabilities", "conversation"), "hook", grants.conversation),
            (("capabilities", "limits"), "hook", grants.limits),
            (("gateway",), "driver", self.gateway),
            (("mcp",), "tool", self.mcp),
        ):
            if given and self.runtime != runtime:
                raise InvalidValueError(f"is only for a {runtime}", f"remove it, or add `runtime: {runtime}`", key=key)
        return self

    @property
    def network_allow(self) -> list[str]:
        return self.capabilities.network.allow if self.capabilities and self.capabilities.network else []

    def reads(self, what: Literal["task_io", "conversation"]) -> bool:
        grant = getattr(self.capabilities, what, None)
        return bool(grant and grant.read)

    def hook_deadline(self, capsule: Limits) -> int:
        """The seconds that a hook may take: the entry's own limit, or else the capsule's, if either is written."""
        for limits in (self.capabilities and self.capabilities.limits, capsule):
            if limits and "deadline_seconds" in limits.model_fields_set:
                return limits.deadline_seconds
        return HOOK_SECONDS

    def grants(self, flag: Literal["local_source", "prompt_payload"]) -> bool:
        """Whether a flag is on. Both are on for a skill, and off for anything else, unless the entry says otherwise."""
        return bool(getattr(self, flag)) if flag in self.model_fields_set else self.runtime == "skill"
