"""Reads a `.env`, which may be a file, or a pipe that a password manager writes to."""

import io
import os
import stat
from pathlib import Path

from murmur.errors import MurError, Notice, Notify
from murmur.kept_links import refuse_replaced
from murmur.text import decode_text, read_capped

PIPE_SECONDS = 15  # a password manager may first ask its user
MAX_ENV_BYTES = 1 << 20  # the parser needs hundreds of bytes for each character of a quoted value


def read_env_file(path: Path, notify: Notify, *, is_needed: bool) -> dict[str, str]:
    """The variables of a `.env`. A folder, a socket, a device or a link to nothing has none.

    A pipe is read only if it `is_needed`, since its writer may ask the user to unlock it, and may write only once.
    """
    refuse_replaced(path)
    if os.path.isfile(path):
        return _parse(read_capped(path, MAX_ENV_BYTES), path, notify)
    if not is_needed or not os.path.exists(path) or not stat.S_ISFIFO(path.stat().st_mode):
        return {}
    try:
        data = read_capped(path, MAX_ENV_BYTES, pipe_seconds=PIPE_SECONDS)
    except MurError as error:
        notify(Notice("warning", error.message, "start or unlock the program that supplies it"))
        return {}
    return _parse(data, path, notify)


def _parse(data: bytes, path: Path, notify: Notify) -> dict[str, str]:
    """Parses a `.env`. Of two values for one name the last counts, as it does for other programs that read it."""
    from dotenv.parser import parse_stream  # the one entry point that reports a bad line

    if len(data) > MAX_ENV_BYTES:
        hint = "move its long values to files of their own, or pass --no-env-file"
        raise MurError("E-IO-003", f"{path} is over the limit of {MAX_ENV_BYTES >> 20} MiB", hint)
    variables: dict[str, str] = {}
    lines: dict[str, int] = {}
    for name, value, original, is_bad in parse_stream(io.StringIO(decode_text(data, str(path)))):
        line = original.line + original.string.removesuffix(original.string.lstrip()).count("\n")
        if is_bad or (name and value is None):
            raise MurError("E-IO-003", f"{path}:{line}: not a NAME=value line", "fix it, or pass --no-env-file")
        if name and value is not None:
            if variables.get(name, value) != value:
                notify(Notice("warning", f"{path}:{line}: {name}: repeated; line {lines[name]} is ignored", "keep one"))
            variables[name], lines[name] = value, line
    return variables
