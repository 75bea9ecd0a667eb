"""The kinds of value that a manifest's keys take."""

import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    model_validator,
)
from pydantic_core import CoreSchema, core_schema

from murmur.ages import AGE_FORM, parse_age
from murmur.manifest.document import Key, Spelled
from murmur.network.entries import ENTRY_FORMS, parse_entry
from murmur.network.hosts import as_address, normalize_host

T = TypeVar("T")

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"&&|\|\||[|&;](?!\S)|(?<!\S)\d?[<>|]|\$\(|\n|^\w+=")


class InvalidValueError(ValueError):
    """A validator's complaint about a value, with its fix and its error code.

    `key` leads from the value being checked to the one at fault.
    """

    def __init__(self, problem: str, hint: str, *, code: str = "E-MAN-003", key: Key = ()) -> None:
        super().__init__(problem)
        self.hint = hint
        self.code = code
        self.key = key


def missing(*key: str | int, example: str) -> InvalidValueError:
    """The error for a required key that is absent."""
    return InvalidValueError("is required", f"add `{key[-1]}: {example}`", code="E-MAN-001", key=key)


def duplicates(names: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yields each name that has come before, with its index."""
    first: dict[str, int] = {}
    return ((index, name) for index, name in enumerate(names) if first.setdefault(name, index) != index)


class Section(BaseModel):
    """The base of every model of a map in a YAML file. A key with no value counts as absent.

    For a quick start, a list defaults to `[]`, which pydantic copies: given `list`, it would parse its signature. A
    section defaults to its `model_construct`, which needs no schema.
    """

    model_config = ConfigDict(frozen=True, strict=True, defer_build=True)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler) -> CoreSchema:
        """A section inside another is checked by its own schema, which is built only if a file has that section.

        So the `include` and `exclude` of `model_dump` reach no deeper than one section.
        """
        if handler.field_name is None:
            return handler(source)
        ref = f"{cls.__module__}.{cls.__qualname__}:{id(cls)}"  # as pydantic names it
        written = core_schema.plain_serializer_function_ser_schema(_built)
        return core_schema.no_info_plain_validator_function(cls.model_validate, ref=ref, serialization=written)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {name: value for name, value in data.items() if value is not None}
        return data

    def at_most_one(self, *names: str) -> None:
        """Raises InvalidValueError if more than one of these keys is written."""
        given = [name for name in names if name in self.model_fields_set]
        if len(given) > 1:
            raise InvalidValueError(f"cannot be combined with {given[0]}", "keep one of them", key=(given[1],))


def _built(section: Section) -> Section:
    """Builds a section's schema before it is serialised. The default for an absent section has not needed one yet."""
    section.model_rebuild()
    return section


def _as_written(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and re.search("[\0\ud800-\udfff]", value):
        raise InvalidValueError("holds an escape that is not a character", "remove it")
    return value.spelling if isinstance(value, Spelled) else value


def _not_blank(text: str) -> str:
    if not text.strip():
        raise InvalidValueError("is blank", "give it a value", code="E-MAN-001")
    return text.strip()


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _allow_entry(text: str) -> str:
    try:
        parse_entry(text)
    except ValueError as error:
        raise InvalidValueError(f"{text!r} {error}", ENTRY_FORMS, code="E-CAP-001") from None
    return text


def _host_name(text: str) -> str:
    try:
        if as_address(normalize_host(text)) is None:
            return text
    except ValueError:
        pass
    raise InvalidValueError(f"{text!r} is not a host name", "write a name, such as api.example.test")


def _address(text: str) -> str:
    if as_address(text) is None:
        raise InvalidValueError(f"{text!r} is not an IP address", "write an address, such as 127.0.0.1")
    return text


def _inner_path(text: str) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts or text.startswith("~"):
        hint = "write a relative path with no .., such as src"
        raise InvalidValueError(f"{text!r} is not inside the workdir", hint, code="E-CAP-002")
    if re.search(r"[*?]", text):
        raise InvalidValueError(f"{text!r} is a pattern", "name each file or folder", code="E-CAP-002")
    return str(path)


def _command_name(text: str) -> str:
    if not re.fullmatch(r"[^\s/*]+", text):
        raise InvalidValueError(f"{text!r} is not a bare command name", "write a name alone, such as bash or git")
    return text


def _words(command: Any) -> Any:
    try:
        words = shlex.split(command) if isinstance(command, str) else command
    except ValueError:
        raise InvalidValueError("has a quote that is not closed", "write the words as a list") from None
    if words == []:
        raise InvalidValueError("is empty", "name the program, and its arguments")
    return words


def _without_shell_syntax(command: Any) -> Any:
    """Refuses what only a shell would understand: `true && false` would pass, with `&& false` as its arguments."""
    if isinstance(command, str) and (found := _SHELL_SYNTAX.search(_QUOTED.sub("-", command.strip()))):
        what = "second line" if found[0] == "\n" else found[0]
        raise InvalidValueError(f"has a {what}, but runs without a shell", "write `sh -c '…'` around it")
    return command


def _artifact_name(name: str) -> str:
    """Later versions of Murmur write `murmur/driver-openai` for `murmur-driver-openai`."""
    return re.sub("^murmur/", "murmur-", name)


def _age(value: Any) -> int:
    if not (seconds := parse_age(str(value))):
        raise InvalidValueError("is not an age", AGE_FORM)
    return seconds


def _switch(value: Any) -> Any:
    if isinstance(value, bool) or value in ("on", "off"):
        return value in (True, "on")
    raise InvalidValueError("must be on or off", "write on or off")


Text = Annotated[str, BeforeValidator(_as_written)]
NonBlankText = Annotated[Text, AfterValidator(_not_blank)]
OneOrMany = Annotated[list[T], BeforeValidator(as_list)]  # one value may stand for a list of one
Count = Annotated[int, Field(gt=0, lt=1 << 62)]
Share = Annotated[float, Field(ge=0, le=1)]
Price = Annotated[float, Field(ge=0)]
AgeSeconds = Annotated[int, BeforeValidator(_age)]
Switch = Annotated[bool, BeforeValidator(_switch)]
AllowEntry = Annotated[Text, AfterValidator(_allow_entry)]
HostName = Annotated[NonBlankText, AfterValidator(_host_name)]
IpAddress = Annotated[NonBlankText, AfterValidator(_address)]
InnerPath = Annotated[NonBlankText, AfterValidator(_inner_path)]
CommandLine = Annotated[list[Text], BeforeValidator(_words)]  # a list of words, or text that is split as sh would
CheckCommand = Annotated[CommandLine, BeforeValidator(_without_shell_syntax)]
ArtifactName = Annotated[NonBlankText, AfterValidator(_artifact_name)]
CommandName = Annotated[NonBlankText, AfterValidator(_command_name)]
