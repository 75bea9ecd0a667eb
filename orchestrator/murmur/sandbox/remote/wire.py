"""The bodies that a server and its clients exchange. Their descriptions are published, in the OpenAPI document.

No request waits for more than MAX_WAIT_SECONDS, and each may be sent again. So a call outlasts a proxy's deadlines and
a lost connection, and either end holds only a piece of a stream at a time.
"""

import base64
import errno
import json
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, WithJsonSchema

from murmur.errors import MurError
from murmur.sandbox.arguments import MAX_RESOURCE
from murmur.trace.recorder import StatusName

ROOT = "/sandboxes"
END_HEADER = "Murmur-End"  # on the last piece of an output
SESSION_ID = r"^ses_[0-9a-f]{32}$"
CALL_ID = r"^[A-Za-z0-9_-]{1,64}$"

MAX_WAIT_SECONDS = 20
LIFETIME_SECONDS = 300
MAX_LIFETIME_SECONDS = 24 * 3600
MAX_CALLS = 512  # that are open in one sandbox
MAX_JSON_BYTES = 32 << 20  # the longest command line, with its escapes
MAX_INPUT_BYTES = 1 << 20  # in one request: what nginx takes by default


def _decode(value: Any) -> Any:
    return base64.b64decode(value, validate=True) if isinstance(value, str) else value


Data = Annotated[
    bytes,
    BeforeValidator(_decode),
    PlainSerializer(lambda data: base64.b64encode(data).decode()),
    WithJsonSchema({"type": "string", "format": "byte"}),
]
CallId = Annotated[str, Field(pattern=CALL_ID)]
Count = Annotated[int, Field(ge=1, le=MAX_RESOURCE)]
Offset = Annotated[int, Field(ge=0, le=MAX_RESOURCE)]
Port = Annotated[int, Field(ge=1, le=65535)]
Lifetime = Annotated[float, Field(ge=1, le=MAX_LIFETIME_SECONDS)]


class Body(BaseModel):
    """An answer. A client overlooks the fields that a later server adds."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False, use_attribute_docstrings=True)

    def encode(self, *, defaults: bool = True) -> bytes:
        """As JSON in ASCII, whose escapes also carry the bytes of a file's name that are not UTF-8."""
        return json.dumps(self.model_dump(exclude_unset=not defaults), separators=(",", ":")).encode()


class Request(Body):
    """A request. A server refuses a field that it does not know, since that may be meant to narrow something."""

    model_config = ConfigDict(extra="forbid")


class Failure(Body):
    """Why a request was refused, a call failed, or a sandbox ended."""

    code: str
    """An error code of mur's or, for an error of the sandbox's file system, the symbol of its errno, as in ENOENT."""
    message: str
    hint: str | None = None
    filename: str | None = None
    """The path in the sandbox, with an errno."""

    @classmethod
    def of(cls, error: MurError | OSError) -> Self:
        if isinstance(error, MurError):
            return cls(code=error.code, message=error.message, hint=error.hint)
        code, filename = errno.errorcode.get(error.errno or 0, "EIO"), error.filename
        return cls(code=code, message=error.strerror or type(error).__name__, filename=filename and str(filename))

    def as_error(self) -> MurError | OSError:
        if (number := next((each for each, symbol in errno.errorcode.items() if symbol == self.code), None)) is None:
            return self.as_mur_error()
        return OSError(number, self.message, *filter(None, [self.filename]))

    def as_mur_error(self) -> MurError:
        return MurError(self.code, self.message, self.hint)


class Refused(Body):
    """The body of every answer with a status of 400 or more."""

    error: Failure


class Check(Request):
    """A command that judges an agent's work by its exit code."""

    command: list[str]
    timeout: Annotated[float, Field(gt=0, le=MAX_LIFETIME_SECONDS)] = 600


class Attempt(Request):
    """One task for the template's own agent."""

    task: str
    case_id: str | None = None
    """For its hooks."""
    check: Check | None = None


class CheckResult(Body):
    """How a check went."""

    status: Literal["pass", "fail", "timed_out", "error", "not_run"]
    exit_code: int | None = None
    output: str = ""


class AttemptResult(Body):
    """How an attempt went."""

    status: StatusName
    error: Failure | None = None
    fault: Literal["mur", "provider"] | None = None
    """Whose failure it was, if not the agent's own."""
    check: CheckResult | None = None
    done_check_met: bool | None = None
    answer: str = ""
    turns: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    seconds: float = 0


class Settings(Request):
    """What a sandbox is to be. What is left out is as in the template."""

    template: str | None = None
    """The name of a served manifest. It may be left out if the caller can use only one."""
    image: str | None = None
    """One of the images that the operator lists."""
    user: str | None = None
    """Who commands run as. Only a template whose user is root has others."""
    allow: list[str] | None = None
    """The entries of the network policy, each within one of the template's."""
    env: dict[str, str] = {}
    """Variables for every command. The template's set-up does not get them."""
    resources: dict[str, Count] = {}
    """Limits, by the keys of `capabilities.resources`, each at most the template's."""
    in_image: bool = False
    """Whether to work in the image's own folders."""
    keeps_files: bool = False
    """Whether the server keeps the working folder for `changes` calls, also once the sandbox has stopped."""
    lifetime: Lifetime = LIFETIME_SECONDS
    """The seconds after the latest request at which the sandbox is removed."""
    attempt: Attempt | None = None
    """With one, an `attempt` call sets the template's agent to work, and the sandbox ends when that is judged."""


class TracePiece(Body):
    """A part of the session's trace.jsonl."""

    offset: Offset
    data: Data
    size: Offset
    """Of the whole trace, so far."""


class Traced(Body):
    """An answer that can bring the caller's copy of the trace up to date."""

    trace: TracePiece | None = None
    """From the offset in the parameter `trace`, if there is one."""


class SandboxState(Traced):
    """A sandbox."""

    id: Annotated[str, Field(pattern=SESSION_ID)]
    """It is also the id of its session."""
    status: Literal["starting", "running", "stopping", "ended"]
    settings: Settings
    """As they stand, with `template` and `allow` filled in, and without `attempt`."""
    error: Failure | None = None
    """Why it ended, unless it was asked to."""
    failed_to_stop: bool = False
    """Whether `error` came from the last checks, once it was asked to stop."""
    attempt: AttemptResult | None = None
    """Once it has ended, if it was for an attempt."""


class Agent(Body):
    """A template that has an agent, and so takes attempts."""

    name: str
    model: str | None = None
    agent: str | None = None
    """The name of an external agent."""
    digest: str
    """It changes with the manifest, and with the files that this names."""
    is_priced: bool = False
    eval: dict[str, Any] = {}
    """The manifest's `observability.eval`."""


class Offer(Body):
    """What a caller may start."""

    templates: list[str]
    images: list[str]
    agents: list[Agent] = []


class Renewal(Request):
    """A sign that a sandbox is still wanted."""

    calls: Annotated[list[CallId], Field(max_length=2 * MAX_CALLS)] = []
    """The calls that are still wanted too. One that nobody names or asks about for a lifetime is released."""
    lifetime: Lifetime | None = None
    """In place of the one that it has."""


class Stop(Request):
    """How the caller's work ended, for the trace."""

    outcome: Literal["ok", "failed", "canceled"] = "ok"
    problem: Annotated[str, Field(max_length=300)] = "the caller failed"
    """With `failed`."""


class Allow(Request):
    """A whole network policy."""

    allow: list[str]


class PublishedPort(Request):
    """A port of the sandbox to which `connect` calls are to come."""

    port: Port
    host_port: Port
    """Where the caller listens for them, for the trace."""


class Image(Body):
    """A sandbox's image. What it does not set, or the engine cannot tell, is null."""

    name: str
    user: str | None = None
    workdir: str | None = None
    entrypoint: list[str] | None = None


class _Call(Request):
    id: CallId | None = None
    """A name for the call. A second request with the same name starts nothing, and answers for the first."""


class _TakesInput(_Call):
    input: Data | None = None
    """All of its input. With null, that is sent to the call's `input`."""


class _Command(_TakesInput):
    command: str | list[str]
    """A program and its arguments, or a script for `sh -c`."""
    cwd: str | None = None
    env: dict[str, str] = {}
    timeout: Annotated[float, Field(gt=0)] | None = None
    """In seconds. The template's `deadline_seconds` is the most."""
    user: str | None = None


class Exec(_Command):
    """Runs a command to its end."""

    kind: Literal["exec"]
    input: Data | None = b""
    """All of its stdin. With null, that is sent to the call's `input`."""
    max_output: Count = 10 << 20
    """Of an output that is longer, only the two ends are given."""


class Spawn(_Command):
    """Starts a command in the background. It waits while its output is not read, unless the call is released."""

    kind: Literal["spawn"]


class _OnPath(_Call):
    path: str
    """In the sandbox."""
    user: str | None = None


class ReadFile(_OnPath):
    """Gives a file's bytes as stdout."""

    kind: Literal["read"]
    max_bytes: Count = 1 << 30


class WriteFile(_OnPath, _TakesInput):
    """Writes the input to a file, and makes the folders above it."""

    kind: Literal["write"]


class Upload(_OnPath, _TakesInput):
    """Writes a file or a folder, from an input of records."""

    kind: Literal["upload"]


class Download(_OnPath):
    """Gives a file or a folder as stdout, in records."""

    kind: Literal["download"]


class Fill(_TakesInput):
    """Lays an input of records over the working folder. `changes` are found against the result."""

    kind: Literal["fill"]


class Changes(_Call):
    """Gives what has changed in the working folder as stdout, in records."""

    kind: Literal["changes"]
    since: CallId | None = None
    """The latest `changes` call whose output the caller has stored. What that gave is not given again."""
    whole: bool = False
    """Whether to give all of the folder."""


class Connect(_TakesInput):
    """Connects to a published port. The input goes to its server, whose answer is stdout."""

    kind: Literal["connect"]
    port: Port


class BeginAttempt(_TakesInput):
    """Lets the agent start. The input is the records of a folder, which is laid over its work before the check."""

    kind: Literal["attempt"]


AnyCall = Exec | Spawn | ReadFile | WriteFile | Upload | Download | Fill | Changes | Connect | BeginAttempt


class CommandEnd(Body):
    """How a command ended."""

    exit_code: int
    timed_out: bool = False
    truncated: bool = False
    denied: list[str] = []
    """Each host:port that the policy refused while it ran."""
    oom_killed: bool = False


class CallState(Traced):
    """A call."""

    id: CallId
    done: bool
    """Whether it has ended. The rest of its output can still be read."""
    has_output: bool = False
    """Whether more output waits than fits in `stdout` and `stderr` here. Read it from the call's `output`."""
    stdout: Data | None = None
    """All of it, if the call is done and none has been read."""
    stderr: Data | None = None
    exit: CommandEnd | None = None
    """Once its command has exited."""
    left_out: dict[str, str] = {}
    """For `fill`, why each of the first names that could not be written was refused."""
    error: Failure | None = None


class InputState(Body):
    """How far a call's input has come."""

    offset: Offset
    """Where the next piece begins. Send again what was not taken of this one."""
    is_closed: bool
    """Whether the call takes no more."""


class Signal(Request):
    """A signal for a background command's process group."""

    signal: str = Field(examples=["SIGTERM"])
