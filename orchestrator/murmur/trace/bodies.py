"""Reads bodies: the stored prompts, messages and replies that a trace's hashes stand for."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from murmur.disk import NotRegularFileError, open_regular
from murmur.errors import MurError, Notice, Notify, io_error
from murmur.trace import events
from murmur.trace.encoding import MAX_BODY_BYTES
from murmur.trace.reader import Trace
from murmur.trace.summary import is_hashed
from murmur.trace.writer import BLOBS_FOLDER

MAX_NAMED = 50  # turns or hashes in one error

_SELECTORS = (
    "--body takes system, tools, response, message:<i>, task, stdout, stderr, or 8 or more characters of a hash"
)
_CAPTURE = "run again with `trace: {capture: content}` in murmur.yaml"


def read_body(trace_path: Path, sha: str) -> bytes | None:
    """The body with this hash, or None if it was not stored.

    No link is followed, and what is returned hashes to `sha`.
    """
    if not re.fullmatch(r"[0-9a-f]{64}", sha):
        return None
    path = trace_path.with_name(BLOBS_FOLDER) / sha
    try:
        with ExitStack() as opened:
            folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            opened.callback(os.close, folder)
            data = opened.enter_context(open_regular(sha, folder)).read(MAX_BODY_BYTES + 1) or b""
    except FileNotFoundError:
        return None
    except NotRegularFileError:
        raise _error(f"{path} is not a regular file") from None
    except NotADirectoryError:
        raise _error(f"{path.parent} is a link or a file, not a folder") from None
    except OSError as error:
        raise io_error(error, f"read {path}") from None
    if len(data) > MAX_BODY_BYTES:
        raise _error(f"{path} is over the limit of {MAX_BODY_BYTES >> 20} MiB")
    if hashlib.sha256(data).hexdigest() != sha:
        raise _error(f"{path} does not hash to its name", "it was changed after the session stored it")
    return data


def select_body(trace: Trace, selector: str, turn: int | None, notify: Notify) -> tuple[str, bytes]:
    """The hash and the body that a `--body` selector names."""
    if re.fullmatch(r"system|tools|response|message:[0-9]{1,9}", selector):
        sha = _hash_in_turn(_find_turn(trace, selector, turn, notify), selector)
    elif selector in ("task", "stdout", "stderr"):
        if turn is not None:
            raise _error(f"--turn has no meaning with --body {selector}", "drop --turn")
        sha = _hash_of_task(trace, notify) if selector == "task" else _hash_of_output(trace, selector)
    elif re.fullmatch(r"[0-9a-fA-F]{8,64}…?", selector):  # as `show` prints it, too
        sha = _hash_by_prefix(trace, selector.lower().removesuffix("…"))
    else:
        raise _error(f"'{selector}' is not a body selector", _SELECTORS)
    if (body := read_body(trace.path, sha)) is None:
        hint = f"{_CAPTURE}; if it was set, keep {BLOBS_FOLDER}/ beside the trace"
        raise _error(f"{sha}: recorded under capture: meta; no body was stored", hint)
    return sha, body


def _find_turn(trace: Trace, selector: str, number: int | None, notify: Notify) -> events.Inference:
    turns = (each for each in trace.only(events.Inference) if not each.origin)
    if number is None:
        numbers = sorted({each.turn for each in turns if each.turn is not None})
        known = f"turns {_join_capped(list(map(str, numbers)), ', ')}" if numbers else "no turns"
        raise _error(f"--turn is required with --body {selector}; this trace has {known}")
    matches = (each for each in turns if each.turn == number)
    if (turn := next(matches, None)) is None:
        raise _error(f"turn {number} has no inference record in this trace", "`mur trace steps` lists the turns")
    if next(matches, None):
        hint = "for another, give --body its hash, from `mur trace show --json`"
        notify(Notice("note", f"several tasks have a turn {number}; this is the first of them", hint))
    return turn


def _hash_in_turn(turn: events.Inference, selector: str) -> str:
    if not is_hashed(turn):
        message = f"turn {turn.turn} recorded no content hashes — the session ran under trace.capture: none"
        raise _error(message, _CAPTURE)
    if selector.startswith("message:"):
        index, messages = int(selector.removeprefix("message:")), turn.message_shas or ()
        if index >= len(messages):
            raise _error(f"turn {turn.turn} recorded {len(messages)} messages; there is no message {index}")
        if index < (turn.lost_messages or 0):
            message = f"message {index} of turn {turn.turn} is lost: the line that listed it is missing from the trace"
            raise _error(message)
        return messages[index]
    if sha := {"system": turn.system_sha, "tools": turn.tools_sha, "response": turn.response_sha}[selector]:
        return sha
    raise _error(f"turn {turn.turn} recorded no {selector} hash")


def _hash_of_task(trace: Trace, notify: Notify) -> str:
    tasks = trace.only(events.TaskStart)
    if not (task := next(tasks, None)) or not task.text_sha:
        raise _error("this trace records no text of a task", _CAPTURE)
    if next(tasks, None):
        hint = "for another, give --body its text_sha, from `mur trace show --json`"
        notify(Notice("note", "the session had several tasks; this is the first of them", hint))
    return task.text_sha


def _hash_of_output(trace: Trace, stream: str) -> str:
    hashes = (each.stdout_sha if stream == "stdout" else each.stderr_sha for each in trace.only(events.Shell))
    if sha := next(filter(None, hashes), None):
        return sha
    hint = "`mur exec --capture content` stores it, once its program has ended"
    raise _error(f"this session stored no {stream}", hint)


def _hash_by_prefix(trace: Trace, prefix: str) -> str:
    """The one hash in the trace that starts with `prefix`."""
    matches = sorted({sha for sha in _hashes(trace) if sha and sha.startswith(prefix)})
    if not matches:
        raise _error(f"no hash in this trace matches {prefix}", "`mur trace show` lists them under Wire")
    if len(matches) > 1:
        named = _join_capped(matches, "\n  ")
        raise _error(f"{prefix} matches {len(matches)} hashes\n  {named}", "give more of the hash")
    return matches[0]


def _hashes(trace: Trace) -> Iterator[str | None]:
    yield from (start.system_prompt_sha256 for start in trace.only(events.SessionStart))
    yield from (task.text_sha for task in trace.only(events.TaskStart))
    for command in trace.only(events.Shell):
        yield from (command.stdout_sha, command.stderr_sha)
    yield from (terminal.output_sha for terminal in trace.only(events.Terminal))
    for turn in trace.only(events.Inference):
        yield from (turn.system_sha, turn.tools_sha, turn.response_sha, *(turn.message_shas or ()))


def _join_capped(names: list[str], separator: str) -> str:
    return separator.join(names if len(names) <= MAX_NAMED else [*names[:MAX_NAMED], "…", names[-1]])


def _error(message: str, hint: str | None = None) -> MurError:
    return MurError("E-TRC-001", message, hint)
