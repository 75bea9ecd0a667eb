"""`inference` and `context`: the model, and what it is given."""

from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from murmur.manifest.agent import PRESET_FAMILIES, PROCESS_DRIVERS, PresetName
from murmur.manifest.fields import (
    AgeSeconds,
    ArtifactName,
    Count,
    InvalidValueError,
    NonBlankText,
    Price,
    Section,
    Share,
    Switch,
    Text,
    missing,
)

SCRIPT_DRIVER = "murmur-driver-script"


class DriverChoice(Section):
    """`inference.driver`: the driver artifact that calls the model, and its config."""

    artifact: ArtifactName = Field(examples=["murmur-driver-anthropic"])
    config: dict[str, Any] = Field(default_factory=dict)


class Compaction(Section):
    """`inference.compaction`: when and how a long conversation is summarised."""

    threshold: Annotated[float, Field(gt=0, le=1)] = 0.98
    model: NonBlankText | None = None
    system_prompt: Text | None = None
    system_prompt_file: NonBlankText | None = None
    dump_summaries: bool = False

    @model_validator(mode="after")
    def _has_one_prompt(self) -> Self:
        self.at_most_one("system_prompt", "system_prompt_file")
        return self


class Prices(Section):
    """One model's prices, in USD per million tokens."""

    input: Price = Field(examples=[3.0])
    output: Price = Field(examples=[15.0])
    cached: Price | None = None
    cache_write: Price | None = None


class Pricing(Prices):
    """`inference.pricing`: the model's prices, and those of other `models` that an external agent may call."""

    models: dict[str, Prices] = Field(default_factory=dict)


class Budget(Section):
    """`inference.budget`: the limits on tokens, money and time for each task."""

    tokens: Count | None = None
    usd: Annotated[float, Field(gt=0)] | None = None
    seconds: Count | None = None


class Inference(Section):
    """`inference`: the model, how it is reached, its system prompt, and the limits on its turns."""

    transport: Literal["http", "process"] = "http"
    endpoint: NonBlankText | None = None
    allow_http: bool = False
    model: NonBlankText | None = None
    api_key: Text | None = Field(None, repr=False)
    driver: DriverChoice | None = None
    provider: DriverChoice | None = None  # the older name of `driver`
    command: NonBlankText | None = None
    max_turns: Count = 10
    max_tokens: Count = 8192
    max_task_reopens: Annotated[int, Field(ge=0)] | None = None  # the older place of `lifecycle.max_task_reopens`
    system_prompt: Text | None = None
    system_prompt_file: NonBlankText | None = None
    system_prompt_artifact: NonBlankText | None = None
    compaction: Compaction = Field(default_factory=Compaction.model_construct)
    pricing: Pricing | None = None
    budget: Budget | None = None
    hosted_tools: bool = False

    @property
    def choice(self) -> DriverChoice | None:
        return self.driver or self.provider

    @property
    def written_max_turns(self) -> int:
        """The cap on an external agent's turns, or 0 for none. The default is only for our own loop."""
        return self.max_turns if "max_turns" in self.model_fields_set else 0

    @property
    def is_scripted(self) -> bool:
        return self.choice is not None and self.choice.artifact == SCRIPT_DRIVER

    @property
    def calls_a_model(self) -> bool:
        return self.transport == "http" and not self.is_scripted

    @property
    def process_preset(self) -> PresetName | None:
        """The preset that stands for Murmur's `transport: process`, if it names one."""
        if self.transport != "process":
            return None
        if self.choice:
            return PROCESS_DRIVERS.get(self.choice.artifact)
        return next((name for name in PRESET_FAMILIES if PurePosixPath(self.command or "").name == name), None)

    @model_validator(mode="after")
    def _suits_its_transport(self) -> Self:
        self.at_most_one("driver", "provider")
        self.at_most_one("system_prompt", "system_prompt_file", "system_prompt_artifact")
        if self.transport == "process":
            inapplicable = ["endpoint", "api_key", "max_tokens"]
            if not self.command and not self.choice:
                raise missing("command", example="claude")
        else:
            inapplicable = ["command"]
        for name in inapplicable:
            if name in self.model_fields_set:
                raise InvalidValueError(f"does not apply to transport {self.transport}", "remove it", key=(name,))
        return self


class ConversationRetention(Section):
    """`context.retain`: how much of a stored conversation is kept."""

    max_messages: Count | None = None
    max_age: AgeSeconds | None = None


class Context(Section):
    """`context`: the size of the model's context window, and how conversations are seeded and stored."""

    max_tokens: Count | None = None
    seed_budget: Share = 0.10
    seed_overflow_margin: Share = 0.10
    record: Switch = True
    record_store: NonBlankText | None = None
    retain: ConversationRetention | None = None
