"""An evaluation's folder: its plan, and a log to which each result and each model call is added as it comes."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

from murmur.disk import lock_folder, replace_file, write_all
from murmur.errors import MurError, io_error
from murmur.evaluation.scoring import Score
from murmur.text import compact_json, parse_json

FORMAT_VERSION = 1
PLAN_FILE = "plan.json"
LOG_FILE = "results.jsonl"
CHECKS_FOLDER = "checks"

Verdict = Literal["pass", "fail", "error"]


@dataclass(frozen=True)
class PlannedArm:
    """One of the capsules that are compared. The first is the baseline."""

    name: str
    manifest: str
    capsule: str
    model: str | None
    agent: str | None
    digest: str  # of the manifest's values, and of the files that it names
    manifest_sha256: str | None = None  # of the file


@dataclass(frozen=True)
class PlannedCase:
    """What the reports need of a case, and the digest of all of it."""

    id: str
    title: str
    has_check: bool
    digest: str


@dataclass(frozen=True)
class Settings:
    """The flags that an evaluation keeps when it is resumed."""

    repeat: int = 1
    engine: str | None = None
    max_usd: float | None = None
    max_tokens: int | None = None
    url: str | None = None  # of the server whose capsules the arms are


class Trial(NamedTuple):
    """One run of one case on one arm. Repeats count from 1."""

    case_id: str
    arm: str
    repeat: int


@dataclass(frozen=True)
class Plan:
    """What an evaluation is to run."""

    id: str
    dataset: str
    dataset_id: str | None
    base: str  # the folder that the dataset's paths start from
    settings: Settings
    arms: tuple[PlannedArm, ...]
    cases: tuple[PlannedCase, ...]

    @property
    def size(self) -> int:
        return len(self.cases) * len(self.arms) * self.settings.repeat

    def trials(self) -> Iterator[Trial]:
        """Every trial, in the order of running: each case once before any is repeated, with the arms side by side.

        The arms take turns to go first, so that none always meets a cold cache or a busy provider.
        """
        for repeat in range(self.settings.repeat):
            for index, case in enumerate(self.cases):
                first = (repeat + index) % len(self.arms)
                yield from (Trial(case.id, arm.name, repeat + 1) for arm in (*self.arms[first:], *self.arms[:first]))


@dataclass(frozen=True)
class Result:
    """How a trial ended. An `error` is a fault of mur's or the provider's, and says nothing about the arm."""

    case_id: str
    arm: str
    repeat: int
    verdict: Verdict
    reason: str
    status: str
    check: str | None = None
    scores: tuple[Score, ...] = ()
    session: str | None = None  # its folder, from the evaluation's
    turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost_usd: float | None = None
    agent_ms: int = 0

    @property
    def trial(self) -> Trial:
        return Trial(self.case_id, self.arm, self.repeat)

    @property
    def session_id(self) -> str | None:
        return self.session and Path(self.session).name

    @property
    def spend_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


@dataclass(frozen=True)
class Spending:
    """What model calls have used. `usd` leaves out those that have no prices."""

    tokens: int = 0
    usd: float = 0

    def __add__(self, other: "Spending") -> "Spending":
        return Spending(self.tokens + other.tokens, round(self.usd + other.usd, 9))


@dataclass(frozen=True)
class Record:
    """An evaluation as far as it has come: the latest result of each trial, and all that was spent on it."""

    folder: Path
    plan: Plan
    results: Mapping[Trial, Result]
    spent: Spending  # also on trials that were stopped, or ended in error

    def session_folder(self, result: Result) -> Path | None:
        return self.folder / result.session if result.session else None

    def check_output(self, result: Result) -> str:
        """What a trial's check printed. It is empty if that is not stored."""
        try:
            return (self.folder / CHECKS_FOLDER / f"{result.session_id}.log").read_text("utf-8", "replace")
        except OSError:
            return ""


_PLAN, _RESULT, _SPENDING = TypeAdapter(Plan), TypeAdapter(Result), TypeAdapter(Spending)


def read_plan(folder: Path) -> Plan:
    path = folder / PLAN_FILE
    try:
        data = parse_json(path.read_bytes())
        if data["format_version"] > FORMAT_VERSION:
            raise MurError("E-EVAL-001", f"{path} was written by a later version of mur", "upgrade mur")
        return _PLAN.validate_python(data)
    except OSError as error:
        raise io_error(error, f"read {path}", "name the folder of an evaluation, such as workdir/evr_…") from None
    except (ValueError, KeyError, TypeError):
        raise MurError("E-EVAL-001", f"{path} is not the plan of an evaluation") from None


def read_record(folder: Path) -> Record:
    """Reads an evaluation, which may still be running. Raises MurError if its files are damaged."""
    plan, results, spent = read_plan(folder), {}, Spending()
    for entry in _entries(folder / LOG_FILE):
        if isinstance(entry, Result):
            results[entry.trial] = entry
        else:
            spent += entry
    return Record(folder, plan, {trial: results[trial] for trial in plan.trials() if trial in results}, spent)


def _entries(path: Path) -> Iterator[Result | Spending]:
    try:
        with path.open("rb") as file:
            whole = (line for line in file if line.endswith(b"\n"))  # a kill may have cut the last
            for number, line in enumerate(whole, 1):
                try:
                    data = parse_json(line)
                    yield (_RESULT if data["type"] == "result" else _SPENDING).validate_python(data)
                except (ValueError, KeyError, TypeError):
                    hint = "remove that line, and `mur eval run --resume` runs its trial again"
                    raise MurError("E-EVAL-001", f"{path}:{number}: the line is damaged", hint) from None
    except FileNotFoundError:
        return
    except OSError as error:
        raise io_error(error, f"read {path}") from None


class RecordWriter:
    """Adds to an evaluation's folder. Each method raises MurError if it cannot."""

    def __init__(self, folder: Path, log: int) -> None:
        self.folder = folder
        self._log = log

    def save_plan(self, plan: Plan) -> None:
        with _writing(self.folder):
            replace_file(self.folder / PLAN_FILE, compact_json({"format_version": FORMAT_VERSION} | asdict(plan)))

    def add_spending(self, spending: Spending) -> None:
        with _writing(self.folder):
            write_all(self._log, compact_json({"type": "spending"} | asdict(spending)) + b"\n")

    def add_result(self, result: Result, check_output: str) -> None:
        with _writing(self.folder):
            if check_output:
                (self.folder / CHECKS_FOLDER / f"{result.session_id}.log").write_text(check_output, "utf-8", "replace")
            write_all(self._log, compact_json({"type": "result"} | asdict(result)) + b"\n")
            os.fsync(self._log)


@contextmanager
def open_writer(folder: Path) -> Iterator[RecordWriter]:
    """Creates or reopens an evaluation's folder, and locks it. Raises MurError if another process is running it."""
    with ExitStack() as stack:
        with _writing(folder):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            (folder / CHECKS_FOLDER).mkdir(exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
            try:
                stack.enter_context(lock_folder(folder, wait=False))
            except BlockingIOError:
                raise MurError("E-EVAL-004", f"{folder.name} is still running", "wait for it, or stop it") from None
            log = stack.enter_context((folder / LOG_FILE).open("a+b"))
            log.seek(0)
            log.truncate(sum(len(line) for line in log if line.endswith(b"\n")))
        yield RecordWriter(folder, log.fileno())


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise io_error(error, f"write to {folder}") from None
