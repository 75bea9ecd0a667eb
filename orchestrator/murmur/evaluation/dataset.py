"""Reads a dataset: one case on each line of JSON. Every fault in it is found before anything runs."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from murmur.agent.checks import CHECK_SECONDS, Check
from murmur.errors import MurError, MurErrors, Notice, Notify
from murmur.manifest.document import Document, Key
from murmur.manifest.fields import CheckCommand, Count, NonBlankText, Section, missing
from murmur.manifest.validation import MAX_REPORTED, unknown_keys, validate
from murmur.session.digests import path_digest, value_digest
from murmur.text import parse_json, read_text

DATASET_FILE = "eval.jsonl"

_EXAMPLE = 'a line looks like {"case_id": "a", "task_path": "task.md"}'


class CheckLine(Section):
    """A line's `check`: the command that judges the agent's work, and the files that only it may see."""

    command: CheckCommand = Field(examples=["make test"])
    files: NonBlankText | None = None
    timeout_secs: Count = CHECK_SECONDS

    @model_validator(mode="before")
    @classmethod
    def _from_command(cls, data: Any) -> Any:
        return {"command": data} if isinstance(data, str | list) else data


class CaseLine(Section):
    """One line of a dataset, as it is written."""

    case_id: NonBlankText = Field(examples=["fix-parser"])
    task_path: NonBlankText | None = None
    task: NonBlankText | None = None
    start: NonBlankText | None = None
    check: CheckLine | None = None
    expected: Any = None  # Murmur reads nothing from it either

    @model_validator(mode="after")
    def _has_one_task(self) -> Self:
        self.at_most_one("task_path", "task")
        if not self.task_path and not self.task:
            raise missing("task_path", example="task.md")
        return self

    @property
    def paths(self) -> list[str]:
        return list(filter(None, (self.task_path, self.start, self.check.files if self.check else None)))


@dataclass(frozen=True)
class Case:
    """A task, the folder that it starts from, and the check that judges it."""

    id: str
    task: str
    start: Path | None
    start_digest: str | None
    check: Check | None
    digest: str  # of all of these, with what the folders hold


@dataclass(frozen=True)
class Dataset:
    """The cases of a file, and the folder that its relative paths start from."""

    path: Path
    base: Path
    cases: Sequence[Case]


def read_dataset(path: Path, notify: Notify, base: Path | None = None, private: tuple[Path, ...] = ()) -> Dataset:
    """Reads a dataset, and checks the files that it names. Raises MurErrors, with the line of each fault.

    Without `base`, paths start from the current folder, or from the dataset's own if more of them are found there.
    The `private` paths are no part of any start.
    """
    text = read_text(path, hint=f"--dataset names a file of cases; {_EXAMPLE}")
    errors: list[tuple[int, MurError]] = []
    lines: list[tuple[int, CaseLine]] = []
    first_lines: dict[str, int] = {}
    warnings: list[Notice] = []
    for number, written in enumerate(text.split("\n"), 1):
        if not written.strip():
            continue
        try:
            document = _document(path, number, written)
            warnings += unknown_keys(CaseLine, document)
            line = validate(CaseLine, document)
        except MurError as error:
            errors += ((number, each) for each in (error.errors if isinstance(error, MurErrors) else [error]))
            continue
        if (first := first_lines.setdefault(line.case_id, number)) != number:
            message = f"{path}:{number}: case_id: {line.case_id!r} is already on line {first}"
            errors.append((number, MurError("E-EVAL-003", message, "give each case an id of its own")))
        lines.append((number, line))

    base = base or max(Path.cwd(), path.absolute().parent, key=lambda folder: _found_in(folder, lines))
    resolver, cases = _Resolver(base, private), []
    for number, line in lines:
        try:
            cases.append(resolver.case(line))
            warnings += _exposed_files(f"{path}:{number}", cases[-1])
        except MurError as error:
            errors.append((number, MurError(error.code, f"{path}:{number}: {error.message}", error.hint)))

    for warning in islice(warnings, MAX_REPORTED):
        notify(warning)
    if errors:
        raise _in_order(path, errors)
    if not cases:
        raise MurError("E-EVAL-003", f"{path} has no cases", _EXAMPLE)
    return Dataset(path.absolute(), base, cases)


def _document(path: Path, number: int, written: str) -> Document:
    """One line as a document, so that it is checked as a manifest is, and in the same words."""
    try:
        data = parse_json(written.encode())
    except ValueError as error:
        problem = f"{error.msg}, at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise MurError("E-EVAL-003", f"{path}:{number}: not JSON: {problem}", _EXAMPLE) from None
    if not isinstance(data, dict):
        raise MurError("E-EVAL-003", f"{path}:{number}: not a JSON object", _EXAMPLE)
    keys: list[Key] = [(name,) for name in (*CaseLine.model_fields, *data)]
    keys += [("check", name) for name in data["check"]] if isinstance(data.get("check"), dict) else []
    return Document(path, data, dict.fromkeys(keys, number))


def _found_in(folder: Path, lines: Sequence[tuple[int, CaseLine]]) -> int:
    return sum(os.path.exists(folder / name) for _, line in lines for name in line.paths)


class _Resolver:
    """Turns lines into cases. A file or a folder that many of them name is read once."""

    def __init__(self, base: Path, private: tuple[Path, ...]) -> None:
        self._base, self._private = base, private
        self._read_text = cache(read_text)
        self._digest = cache(path_digest)
        self._hint = f"paths start from {base}"

    def case(self, line: CaseLine) -> Case:
        check = line.check
        task = line.task or self._read_text(self._base / str(line.task_path), self._hint)
        if not task.strip():
            raise MurError("E-EVAL-003", f"task_path: {line.task_path} is empty", "write what the agent should do")
        start, files = self._folder("start", line.start), self._folder("check.files", check.files if check else None)
        start_digest = self._digest(start, self._private) if start else None
        files_digest = self._digest(files) if files else None
        digest = value_digest([task, start_digest, check and [check.command, check.timeout_secs, files_digest]])
        judge = Check(check.command, check.timeout_secs, {".": files} if files else {}) if check else None
        return Case(line.case_id, task, start, start_digest, judge, digest)

    def _folder(self, key: str, name: str | None) -> Path | None:
        if name is None:
            return None
        if not os.path.isdir(folder := self._base / name):
            problem = "is not a folder" if os.path.exists(folder) else "is not found"
            raise MurError("E-EVAL-003", f"{key}: {name} {problem}", self._hint)
        return folder.resolve()


def _exposed_files(place: str, case: Case) -> Iterator[Notice]:
    if case.start and case.check and any(each.is_relative_to(case.start) for each in case.check.files.values()):
        message = f"{place}: check.files: the agent can read them, since they are inside start"
        yield Notice("warning", message, "move them out of it, if they are meant to be hidden")


def _in_order(path: Path, found: list[tuple[int, MurError]]) -> MurErrors:
    found.sort(key=lambda each: each[0])
    errors = [MurError("E-EVAL-003", error.message, error.hint) for _, error in found[:MAX_REPORTED]]
    if more := found[MAX_REPORTED:]:
        errors.append(MurError("E-EVAL-003", f"{path}: and {len(more):,} more errors"))
    return MurErrors(errors)
