"""Where a session's first task comes from."""

import os
import re
from pathlib import Path

from murmur.errors import MurError
from murmur.tasks.task import Task
from murmur.text import read_text

TASK_FILE = "task.md"

_FILE_NAME = re.compile(r"(\.{0,2}|~)/\S+|[^\s:]+\.(md|markdown|txt|text|rst|json|ya?ml|prompt)", re.IGNORECASE)


def task_from_argument(argument: str) -> Task:
    """The task of `--task`: the content of a file if there is one of that name, and otherwise the text itself."""
    if os.path.isfile(argument) or _FILE_NAME.fullmatch(argument):
        return _read_task(Path(argument))
    if not argument.strip():
        raise MurError("E-IO-003", "the task is empty", "give --task a file, or the task's text")
    return Task(os.fsencode(argument).decode(errors="replace"))


def task_from_file(workdir: Path | None, beside_manifest: Path | None) -> Task | None:
    """The task in the first `task.md` of these folders, for a launch with no `--task`."""
    for folder in filter(None, (workdir, beside_manifest)):
        path = folder / TASK_FILE
        if folder == workdir and path.is_symlink():  # a capsule may have left it, to be shown what it names
            raise MurError("E-CAP-002", f"{path} is a symbolic link", "put the file itself there")
        if path.is_file():
            return _read_task(path)
    return None


def _read_task(path: Path) -> Task:
    text = read_text(path, hint="--task takes a file, or text that does not look like a file's name")
    if not text.strip():
        raise MurError("E-IO-003", f"the task in {path} is empty", "write in it what the agent should do")
    return Task(text, file=path if path.resolve().is_file() else None)
