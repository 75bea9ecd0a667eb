"""`sandbox`: the engine, the image, and what is added to it."""

from pathlib import PurePosixPath
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from murmur.manifest.fields import (
    AllowEntry,
    BrokenRuleError,
    HostName,
    InnerPath,
    IpAddress,
    Many,
    Section,
    Text,
    Word,
)

EngineName = Literal["docker", "bubblewrap", "kubernetes"]


class Mount(Section):
    source: Word = Field(examples=["./data"])
    target: Word = Field(examples=["/data"])
    writable: bool = False

    @field_validator("target")
    @classmethod
    def _is_free(cls, text: str) -> str:
        target = PurePosixPath("/", text.lstrip("/"))
        if not text.startswith("/") or ".." in target.parts:
            raise BrokenRuleError("must be an absolute path with no ..", "write `target: /data`, for example")
        if str(target) in ("/", "/tmp", "/etc") or target.parts[1] in ("workspace", "proc", "sys", "dev"):
            raise BrokenRuleError(f"{target} is the sandbox's own", "choose another place, such as /data")
        return str(target)


class Setup(Section):
    run: Many[Word] = Field(default_factory=list)
    allow: Many[AllowEntry] = Field(default_factory=list)


class Secret(Section):
    value: Text = Field(examples=["${NPM_TOKEN}"], repr=False)
    agent: bool = False


class Sandbox(Section):
    engine: EngineName | None = None
    image: Word | None = None
    dockerfile: Word | None = None
    runtime: Word | None = None
    mounts: Many[Mount] = Field(default_factory=list)
    hosts: dict[HostName, IpAddress] = Field(default_factory=dict)
    setup: Setup | None = None
    volumes: Many[InnerPath] = Field(default_factory=list)
    secrets: dict[str, Secret] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_unambiguous(self) -> Self:
        self.at_most_one("image", "dockerfile")
        for index, mount in enumerate(self.mounts):
            target = PurePosixPath(mount.target)
            for other in (PurePosixPath(earlier.target) for earlier in self.mounts[:index]):
                if target.is_relative_to(other) or other.is_relative_to(target):
                    key = ("mounts", index, "target")
                    raise BrokenRuleError(f"overlaps the mount at {other}", "give it a place of its own", key=key)
        return self
