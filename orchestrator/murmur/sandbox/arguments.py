"""Checks what a caller of the Python API passes, before any of it reaches a sandbox."""

import math
import os
import shlex
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, get_args

from murmur.errors import MurError, Notify
from murmur.manifest.capabilities import Resources
from murmur.manifest.capsule import Capsule, bare_capsule, load_capsule
from murmur.manifest.dockerfile import DockerfileSection
from murmur.manifest.fields import InvalidValueError
from murmur.manifest.sandbox import EngineName, check_user
from murmur.manifest.support import check_support
from murmur.network.entries import PolicyEntry, require_entry
from murmur.threads import in_thread
from murmur.workspace.workspace import WorkspaceSource

StrPath = str | os.PathLike[str]
Content = str | bytes | IO[bytes] | IO[str]
Pieces = list[bytes] | AsyncIterator[bytes]  # a list, if all of it is at hand and it is small

PIECE_BYTES = 1 << 20
SMALL_BYTES = 64 << 10
MAX_RESOURCE = (1 << 62) - 1  # as in a manifest
SCRIPT_CHARACTERS = 30_000  # Linux takes 128 KiB in one argument, and a character is up to four bytes


class _NotGiven(tuple[str, ...]):
    """An empty `allow` that the caller did not write. On a server, one that it did write means no network."""


NOT_GIVEN = _NotGiven()


@dataclass(frozen=True)
class CommandLine:
    """A command, and how it is to be run. A str is for `sh -c`."""

    command: str | list[str]
    cwd: str | None
    env: dict[str, str]
    timeout: float | None
    user: str | None


def bad_argument(name: str, problem: str, hint: str | None = None) -> MurError:
    return MurError("E-API-001", f"{name}: {problem}", hint)


def refuse(problem: str, **arguments: object) -> None:
    """Raises MurError for the first of these arguments that was given."""
    for name, value in arguments.items():
        if value is not None:
            raise bad_argument(name, problem, "leave it out")


def make_capsule(
    manifest: StrPath | None,
    image: str | None,
    dockerfile: StrPath | None,
    engine: str | None,
    user: str | None,
    allow: Sequence[str],
    resources: Mapping[str, int] | None,
    sessions: StrPath | None,
    notify: Notify,
) -> Capsule:
    """The manifest, or one that grants nothing, with the other arguments laid over it."""
    if manifest is None:
        capsule = bare_capsule("sandbox", Path.cwd())
    else:
        capsule = load_capsule(to_host_path(manifest, "manifest"), notify)
    check_support(capsule, notify, launching=True)
    if engine is not None:
        if engine not in (names := get_args(EngineName)):
            raise bad_argument("engine", f"there is no engine {engine!r}", f"pass one of {', '.join(names)}")
        capsule = capsule.amended("sandbox", engine=engine)
    if image is not None:
        capsule = capsule.amended("sandbox", image=to_name(image, "image"), dockerfile=None)
    if dockerfile is not None:
        if image is not None:
            raise bad_argument("dockerfile", "image is given too", "pass only one of them")
        if not os.path.isfile(path := to_host_path(dockerfile, "dockerfile")):
            raise bad_argument("dockerfile", f"{path} is not a file", "pass the path of the Dockerfile itself")
        capsule = capsule.amended("sandbox", image=None, dockerfile=DockerfileSection(path=str(path)))
    if resources is not None:
        capsule = capsule.amended("capabilities", "resources", **to_resources(resources))
    if user is not None:
        capsule = capsule.amended("sandbox", user=to_user(user))
    if sessions is not None:
        capsule = replace(capsule, sessions=to_host_path(sessions, "sessions"))
    return capsule.allowing([entry.text for entry in to_entries(allow) if entry not in capsule.policy.entries], "allow")


def make_source(workdir: StrPath | None, *, copy: bool, in_image: bool) -> WorkspaceSource:
    if to_flag(copy, "copy") and workdir is None:
        raise bad_argument("copy", "there is no workdir to copy", 'pass the folder too, as in workdir="."')
    if to_flag(in_image, "in_image") and workdir is not None:
        raise bad_argument("in_image", "workdir is given too", "pass only one of them, or upload() the folder")
    folder = None if workdir is None else to_host_path(workdir, "workdir")
    return WorkspaceSource(folder, start_empty=True, in_image=in_image, copy=copy)


def check_in_image(capsule: Capsule, *, in_image: bool) -> None:
    if in_image and not capsule.manifest.sandbox.user:
        raise bad_argument("in_image", "with no user, the image's files are read-only", 'pass user="root" too')


def to_name(text: str, name: str) -> str:
    if not (text := _text(text, name)).strip():
        raise bad_argument(name, "it is empty", "leave it out for the default")
    return text


def to_command_line(
    command: str | Sequence[StrPath],
    cwd: StrPath | None,
    env: Mapping[str, str] | None,
    timeout: float | None,
    user: str | None,
) -> CommandLine:
    checked = _text(command, "command") if isinstance(command, str) else _texts(command, "command")
    if isinstance(checked, list) and not (checked and checked[0]):
        raise bad_argument("command", "it is empty", 'pass ["program", "argument"], or a str for sh')
    folder, seconds = None if cwd is None else to_path(cwd, "cwd"), None if timeout is None else to_seconds(timeout)
    return CommandLine(checked, folder, to_environment(env), seconds, to_user(user))


def to_entries(allow: Sequence[str]) -> list[PolicyEntry]:
    """The entries of an allow list, each once."""
    texts = _texts([allow] if isinstance(allow, str) else allow, "allow")
    return list(dict.fromkeys(require_entry(text, "allow") for text in texts))


def to_argv(command: str | list[str]) -> tuple[list[str], str]:
    """What to run, and how the trace shows it."""
    if not isinstance(command, str):
        return command, shlex.join(command)
    parts = [command[start : start + SCRIPT_CHARACTERS] for start in range(0, len(command), SCRIPT_CHARACTERS)]
    if len(parts) < 2:
        return ["sh", "-c", command], command
    joined = "".join(f"${{{number}}}" for number in range(1, len(parts) + 1))
    return ["sh", "-c", f'eval "set --; {joined}"', "sh", *parts], command


def to_environment(env: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(env, Mapping | None):
        raise bad_argument("env", f"it must be a dict, not {type(env).__name__}")
    for name in env or ():
        if not _text(name, "env") or "=" in name:
            raise bad_argument("env", f"{name!r} is not a variable's name")
    return {name: _text(value, f"env[{name!r}]") for name, value in (env or {}).items()}


def to_user(user: str | None) -> str | None:
    try:
        return None if user is None else check_user(_text(user, "user"))
    except InvalidValueError as error:
        raise bad_argument("user", str(error), error.hint) from None


def to_path(path: StrPath, name: str) -> str:
    if not (text := _text(path, name)):
        raise bad_argument(name, "it is empty")
    return text


def to_host_path(path: StrPath, name: str) -> Path:
    """Absolute, so that it means the same if the caller's working folder changes."""
    return Path(to_path(path, name)).absolute()


def to_seconds(timeout: float) -> float:
    if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise bad_argument("timeout", f"{timeout!r} is not a number of seconds above 0", "pass None for no limit")
    return float(timeout)


def to_count(value: int, name: str, most: float = math.inf) -> int:
    if type(value) is not int or not 0 < value <= most:
        limits = "above 0" if most == math.inf else f"from 1 to {most}"
        raise bad_argument(name, f"{value!r} is not a whole number {limits}")
    return value


def to_flag(value: object, name: str) -> bool:
    if not isinstance(value, bool):
        raise bad_argument(name, f"it must be True or False, not {type(value).__name__}")
    return value


def to_signal_name(sig: int | str) -> str:
    try:
        if isinstance(sig, str):
            return signal.Signals["SIG" + sig.removeprefix("SIG")].name
        return signal.Signals(sig).name
    except (KeyError, ValueError):
        raise bad_argument("sig", f"{sig!r} is not a signal", 'pass signal.SIGINT or "SIGINT"') from None


def to_bytes(data: str | bytes, name: str) -> bytes:
    if not isinstance(data, str | bytes | bytearray | memoryview):
        raise bad_argument(name, f"it must be str or bytes, not {type(data).__name__}")
    return data.encode(errors="replace") if isinstance(data, str) else bytes(data)


def to_pieces(content: Content, name: str) -> Pieces:
    """Text, bytes or an open file, a piece at a time, so that none is copied whole."""

    async def slices(whole: str | bytes) -> AsyncIterator[bytes]:
        for start in range(0, len(whole), PIECE_BYTES):
            yield to_bytes(whole[start : start + PIECE_BYTES], name)

    async def reads(file: IO[bytes] | IO[str]) -> AsyncIterator[bytes]:
        while piece := await in_thread(partial(getattr(file, "read1", file.read), PIECE_BYTES)):
            yield to_bytes(piece, name)

    if isinstance(content, str | bytes | bytearray | memoryview):
        return [to_bytes(content, name)] if len(content) <= SMALL_BYTES else slices(content)
    if not hasattr(content, "read"):
        raise bad_argument(name, f"it must be str, bytes or an open file, not {type(content).__name__}")
    return reads(content)


def to_resources(resources: Mapping[str, int]) -> dict[str, int]:
    if not isinstance(resources, Mapping):
        raise bad_argument("resources", f"it must be a dict, not {type(resources).__name__}")
    for key in resources:
        if key not in (keys := Resources.model_fields):
            raise bad_argument("resources", f"there is no limit {key!r}", f"the limits are {', '.join(keys)}")
    return {key: to_count(value, f"resources[{key!r}]", MAX_RESOURCE) for key, value in resources.items()}


def _texts(values: Sequence[StrPath], name: str) -> list[str]:
    if not isinstance(values, list | tuple):
        raise bad_argument(name, f"it must be a list or a str, not {type(values).__name__}")
    return [_text(value, f"{name}[{index}]") for index, value in enumerate(values)]


def _text(value: StrPath, name: str) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise bad_argument(name, f"it must be a str, not {type(text).__name__}")
    if "\0" in text:
        raise bad_argument(name, "it holds a NUL character")
    try:
        os.fsencode(text)
    except UnicodeError:
        raise bad_argument(name, "it holds half of a surrogate pair") from None
    return str.__str__(text)  # a subclass, such as an enum's member, could not be sent
