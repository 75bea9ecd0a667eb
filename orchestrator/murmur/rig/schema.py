"""The keys of `rig.yaml`."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from murmur.drivers.script import ScriptedReply
from murmur.manifest.document import Key
from murmur.manifest.fields import BrokenRuleError, Count, Many, Section, Text, Word, missing, repeats

ARROW = " -> "
KINDS = ("manifest", "url", "command", "stub")

State = Literal["completed", "failed", "canceled", "rejected", "input-required"]
FinalState = Literal["completed", "failed", "canceled"]  # a trace holds no other


def _member_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", text):
        raise BrokenRuleError("is not a member's name", "use up to 64 letters, digits, and - _ or .")
    return text


def _arrow(text: str) -> str:
    ends = [end.strip() for end in text.split("->")]
    if len(ends) != 2 or not all(ends):
        raise BrokenRuleError(f"{text!r} is not two names with an arrow between them", "write lead -> worker")
    return ARROW.join(ends)


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise BrokenRuleError(f"is not a regular expression: {error}", "for plain text, use `contains`") from None
    return text


Name = Annotated[str, AfterValidator(_member_name)]
Arrow = Annotated[Word, AfterValidator(_arrow)]
Seconds = Annotated[float, Field(gt=0, le=86400)]


class Substitute(Section):
    """The keys that replace a capsule's model with a script, or a whole member with a stub."""

    script: Word | None = Field(None, examples=["script.yaml"])
    replies: Many[ScriptedReply] | None = Field(None, examples=["[Done.]"])
    stub: Many[Text] | None = Field(None, examples=["[Done.]"])

    @model_validator(mode="after")
    def _has_one_substitute(self) -> Self:
        self.at_most_one("script", "replies", "stub")
        for name in ("replies", "stub"):
            if getattr(self, name) == []:
                raise BrokenRuleError("is empty", "add a reply", key=(name,))
        return self


class Member(Substitute):
    manifest: Word | None = Field(None, examples=["worker/murmur.yaml"])
    url: Word | None = Field(None, examples=["https://agent.example.com"])
    token: Text | None = Field(None, repr=False)
    command: Word | None = Field(None, examples=["python agent.py"])
    calls: Many[Word] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, data: Any) -> Any:
        return {"manifest": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        self.at_most_one(*KINDS)
        if not self.model_fields_set & set(KINDS):
            raise BrokenRuleError("does not say what it is", f"add one of {', '.join(KINDS)}", code="E-MAN-001")
        needs = {"script": ["manifest"], "replies": ["manifest"], "token": ["url"], "calls": ["manifest", "command"]}
        for name, kinds in needs.items():
            if getattr(self, name) and not self.model_fields_set & set(kinds):
                raise BrokenRuleError(f"is for a member with a {' or a '.join(kinds)}", "remove it", key=(name,))
        return self


class Condition(Substitute):
    """How one member differs in one case."""

    fault: Literal["failing", "dead"] | None = None
    slow: Seconds | None = Field(None, examples=[5])

    @model_validator(mode="before")
    @classmethod
    def _from_fault(cls, data: Any) -> Any:
        if data == "slow":
            raise BrokenRuleError("does not say how slow", "write {slow: 5}, in seconds")
        return {"fault": data} if isinstance(data, str) else data


class _Checks(Section):
    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        """Not here: `denials:` with nothing after it would look like a check, and be none."""
        for name, value in data.items() if isinstance(data, dict) else ():
            if value is None:
                raise BrokenRuleError("has no value", "give it one, such as [] for none, or remove it", key=(name,))
        return data


class Answer(_Checks):
    equals: Text | None = None
    contains: Many[Text] = Field(default_factory=list)
    lacks: Many[Text] = Field(default_factory=list)
    matches: Annotated[Text, AfterValidator(_pattern)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        return data if isinstance(data, dict | list) else {"equals": data}


class Expectations(_Checks):
    state: State = "completed"
    answer: Answer = Field(default_factory=Answer)
    calls: Many[Arrow] | None = None
    denials: Many[Arrow] | None = None
    tasks: dict[str, Many[FinalState]] = Field(default_factory=dict)
    tools: dict[str, Many[Word]] = Field(default_factory=dict)
    max_turns: Count | None = None
    max_tokens: Count | None = None


class Case(Section):
    name: Word = Field(examples=["it answers"])
    to: Word | None = None
    message: Word = Field(examples=["Say pong."])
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
    cases: Many[Case] = Field(default_factory=list)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.members:
            raise missing("members", example="{worker: worker/murmur.yaml}")
        for key, name in self._mentions():
            if name not in self.members:
                raise BrokenRuleError(f"{name} is not a member", f"the members are {', '.join(self.members)}", key=key)
        for index, slug in repeats(case.slug for case in self.cases):
            problem = f"is too like that of an earlier case: both would be recorded as {slug}"
            raise BrokenRuleError(problem, "rename one", key=("cases", index, "name"))
        for index, case in enumerate(self.cases):
            for name, condition in case.given.items():
                if (condition.script or condition.replies) and not self.members[name].manifest:
                    key = ("cases", index, "given", name)
                    raise BrokenRuleError("is not a capsule, so it has no model to script", "use `stub`", key=key)
        return self

    def _mentions(self) -> Iterator[tuple[Key, str]]:
        for name, member in self.members.items():
            yield from ((("members", name, "calls", index), callee) for index, callee in enumerate(member.calls))
        for index, case in enumerate(self.cases):
            yield from ((("cases", index, *key), name) for key, name in case.mentions())
