"""The keys of `rig.yaml`."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from murmur.drivers.script import ScriptedReply
from murmur.manifest.document import Key
from murmur.manifest.fields import Count, InvalidValueError, NonBlankText, OneOrMany, Section, Text, duplicates, missing

ARROW = " -> "
KINDS = ("manifest", "url", "command", "stub")

State = Literal["completed", "failed", "canceled", "rejected", "input-required"]
FinalState = Literal["completed", "failed", "canceled"]  # a trace holds no other


def _member_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", text):
        raise InvalidValueError("is not a member's name", "use up to 64 letters, digits, and - _ or .")
    return text


def _arrow(text: str) -> str:
    ends = [end.strip() for end in text.split("->")]
    if len(ends) != 2 or not all(ends):
        raise InvalidValueError(f"{text!r} is not two names with an arrow between them", "write lead -> worker")
    return ARROW.join(ends)


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise InvalidValueError(f"is not a regular expression: {error}", "for plain text, use `contains`") from None
    return text


Name = Annotated[str, AfterValidator(_member_name)]
Arrow = Annotated[NonBlankText, AfterValidator(_arrow)]
Seconds = Annotated[float, Field(gt=0, le=86400)]


class Substitute(Section):
    """The keys that replace a capsule's model with a script, or a whole member with a stub."""

    script: NonBlankText | None = Field(None, examples=["script.yaml"])
    replies: OneOrMany[ScriptedReply] | None = Field(None, examples=["[Done.]"])
    stub: OneOrMany[Text] | None = Field(None, examples=["[Done.]"])

    @model_validator(mode="after")
    def _has_one_substitute(self) -> Self:
        self.at_most_one("script", "replies", "stub")
        for name in ("replies", "stub"):
            if getattr(self, name) == []:
                raise InvalidValueError("is empty", "add a reply", key=(name,))
        return self


class Member(Substitute):
    manifest: NonBlankText | None = Field(None, examples=["worker/murmur.yaml"])
    url: NonBlankText | None = Field(None, examples=["https://agent.example.com"])
    token: Text | None = Field(None, repr=False)
    command: NonBlankText | None = Field(None, examples=["python agent.py"])
    calls: OneOrMany[NonBlankText] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, data: Any) -> Any:
        return {"manifest": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        self.at_most_one(*KINDS)
        if not self.model_fields_set & set(KINDS):
            raise InvalidValueError("does not say what it is", f"add one of {', '.join(KINDS)}", code="E-MAN-001")
        needs = {"script": ["manifest"], "replies": ["manifest"], "token": ["url"], "calls": ["manifest", "command"]}
        for name, kinds in needs.items():
            if getattr(self, name) and not self.model_fields_set & set(kinds):
                raise InvalidValueError(f"is for a member with a {' or a '.join(kinds)}", "remove it", key=(name,))
        return self


class Condition(Substitute):
    """How one member differs in one case."""

    fault: Literal["failing", "dead"] | None = None
    slow: Seconds | None = Field(None, examples=[5])

    @model_validator(mode="before")
    @classmethod
    def _from_fault(cls, data: Any) -> Any:
        if data == "slow":
            raise InvalidValueError("does not say how slow", "write {slow: 5}, in seconds")
        return {"fault": data} if isinstance(data, str) else data


class _Checks(Section):
    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        """Not here: `denials:` with nothing after it would look like a check, and be none."""
        for name, value in data.items() if isinstance(data, dict) else ():
            if value is None:
                raise InvalidValueError("has no value", "give it one, such as [] for none, or remove it", key=(name,))
        return data


class Answer(_Checks):
    equals: Text | None = None
    contains: OneOrMany[Text] = Field(default_factory=list)
    lacks: OneOrMany[Text] = Field(default_factory=list)
    matches: Annotated[Text, AfterValidator(_pattern)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        return data if isinstance(data, dict | list) else {"equals": data}


class Expectations(_Checks):
    state: State = "completed"
    answer: Answer = Field(default_factory=Answer)
    calls: OneOrMany[Arrow] | None = None
    denials: OneOrMany[Arrow] | None = None
    tasks: dict[str, OneOrMany[FinalState]] = Field(default_factory=dict)
    tools: dict[str, OneOrMany[NonBlankText]] = Field(default_factory=dict)
    max_turns: Count | None = None
    max_tokens: Count | None = None


class Case(Section):
    name: NonBlankText = Field(examples=["it answers"])
    to: NonBlankText | None = None
    message: NonBlankText = Field(examples=["Say pong."])
    given: dict[str, Condition] = Field(default_factory=dict)
    timeout: Seconds = 300
    expect: Expectations = Field(default_factory=Expectations)

    @property
    def slug(self) -> str:
        """Its name, as that of a file."""
        return "-".join(re.findall(r"\w+", self.name.casefold()))[:60] or "case"

    def mentions(self) -> Iterator[tuple[Key, str]]:
        """Each place where it names a member."""
        if self.to:
            yield ("to",), self.to
        yield from ((("given", name), name) for name in self.given)
        for check in ("tasks", "tools"):
            yield from ((("expect", check, name), name) for name in getattr(self.expect, check))
        for check, members in (("calls", 2), ("denials", 1)):
            for index, arrow in enumerate(getattr(self.expect, check) or ()):
                yield from ((("expect", check, index), name) for name in arrow.split(ARROW)[:members])


class RigFile(Section):
    members: dict[Name, Member] = Field(examples=["{worker: worker/murmur.yaml}"])
    cases: OneOrMany[Case] = Field(default_factory=list)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.members:
            raise missing("members", example="{worker: worker/murmur.yaml}")
        for key, name in self._mentions():
            if name not in self.members:
                raise InvalidValueError(
                    f"{name} is not a member", f"the members are {', '.join(self.members)}", key=key
                )
        for index, slug in duplicates(case.slug for case in self.cases):
            problem = f"is too like that of an earlier case: both would be recorded as {slug}"
            raise InvalidValueError(problem, "rename one", key=("cases", index, "name"))
        for index, case in enumerate(self.cases):
            for name, condition in case.given.items():
                if (condition.script or condition.replies) and not self.members[name].manifest:
                    key = ("cases", index, "given", name)
                    raise InvalidValueError("is not a capsule, so it has no model to script", "use `stub`", key=key)
        return self

    def _mentions(self) -> Iterator[tuple[Key, str]]:
        for name, member in self.members.items():
            yield from ((("members", name, "calls", index), callee) for index, callee in enumerate(member.calls))
        for index, case in enumerate(self.cases):
            yield from ((("cases", index, *key), name) for key, name in case.mentions())
