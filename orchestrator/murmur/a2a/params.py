"""The parameters of the A2A methods, in either version. Keys that are not named here are ignored."""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel

from murmur.a2a.dialects import read_state
from murmur.a2a.errors import Code, RpcError
from murmur.tasks.task import State
from murmur.validation_messages import reword_pydantic_error

MAX_PARTS = 1000


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a whole number")
    return value


Id = Annotated[str, Field(max_length=256)]
HistoryLength = Annotated[int, Field(ge=0, lt=1 << 31), BeforeValidator(_not_boolean)]


class Params(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=to_camel, validate_by_name=True)


class FileContent(Params):
    name: str | None = None
    bytes: str | None = None


class Part(Params):
    """One part of a message. Version 0.3 names its kind, and version 1.0 has only the key that holds its content."""

    kind: Literal["text", "file", "data"] | None = None
    type: Literal["text", "file", "data"] | None = None  # the name of `kind` before 0.2
    text: str | None = None
    file: FileContent | None = None  # 0.3
    raw: str | None = None  # 1.0
    url: str | None = None  # 1.0
    filename: str | None = None
    data: Any = None

    @model_validator(mode="after")
    def _check_content(self) -> Self:
        contents = [
            ("text", self.text),
            ("file", self.file),
            ("file", self.raw),
            ("file", self.url),
            ("data", self.data),
        ]
        held = [kind for kind, content in contents if content is not None]
        if len(held) != 1:
            raise ValueError("must hold exactly one of text, a file and data")
        if named := {self.kind, self.type} - {None, *held}:
            raise ValueError(f"is marked as {named.pop()}, but holds {held[0]}")
        return self


class Message(Params):
    kind: Literal["message"] | None = None
    message_id: Annotated[Id, Field(min_length=1)]
    role: Literal["user", "ROLE_USER"]
    parts: Annotated[list[Part], Field(min_length=1, max_length=MAX_PARTS)]
    context_id: Id | None = None
    task_id: Id | None = None

    @property
    def text(self) -> str:
        if any(part.text is None for part in self.parts):
            raise RpcError(Code.CONTENT_TYPE, "a capsule takes only text parts")
        text = "\n".join(part.text or "" for part in self.parts)
        if not text.strip():
            raise RpcError(Code.PARAMS, "params.message.parts: the text is empty")
        return text


class Configuration(Params):
    blocking: StrictBool | None = None
    return_immediately: StrictBool | None = None
    history_length: HistoryLength | None = None
    push_notification_config: Any = None
    task_push_notification_config: Any = None


class Send(Params):
    message: Message
    configuration: Configuration | None = None


class AnyTask(Params):
    id: Id | None = None
    history_length: HistoryLength | None = None


class NamedTask(AnyTask):
    id: Annotated[Id, Field(min_length=1)]


def _state(value: object) -> State | None:
    return None if value in (None, "TASK_STATE_UNSPECIFIED") else read_state(str(value))


class Listing(Params):
    """The parameters of ListTasks: its filters and its page."""

    context_id: Id | None = None
    status: Annotated[State | None, BeforeValidator(_state)] = None
    status_timestamp_after: AwareDatetime | None = None
    page_size: Annotated[int, Field(ge=1, le=100)] = 50
    page_token: Annotated[str, Field(pattern="^[0-9]{0,18}$")] = ""
    include_artifacts: bool = False
    history_length: HistoryLength | None = None


P = TypeVar("P", bound=Params)


def read_params(kind: type[P], value: object) -> P:
    """Validates a request's `params` as `kind`. Raises RpcError, which names the first bad key."""
    try:
        return kind.model_validate({} if value is None else value)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, ("params", *first["loc"])))
        problem = "must be an object" if first["type"] == "model_type" else reword_pydantic_error(first["msg"])
        raise RpcError(Code.PARAMS, f"{place}: {problem}") from None
