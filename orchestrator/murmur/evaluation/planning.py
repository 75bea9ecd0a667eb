"""From what the user asks for to an evaluation that is ready to run, or to go on. Every check comes first."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from murmur.errors import MurError, Notify
from murmur.evaluation.arms import Arm, load_arms, private_paths
from murmur.evaluation.dataset import DATASET_FILE, Dataset, read_dataset
from murmur.evaluation.record import Plan, PlannedCase, Record, Settings
from murmur.file_names import name_list
from murmur.ids import new_id
from murmur.locations import SESSIONS_FOLDER
from murmur.text import shorten

TITLE_CHARACTERS = 200


@dataclass(frozen=True)
class Request:
    """The flags of `mur eval run`. One that is None takes its default, or on a resume its earlier value."""

    baseline: Path | None = None
    variants: Sequence[Path] = ()
    dataset: Path | None = None
    repeat: int | None = None
    engine: str | None = None
    max_usd: float | None = None
    max_tokens: int | None = None
    env_file: bool = True
    url: str | None = None

    def over(self, settings: Settings) -> Settings:
        given = {name: getattr(self, name) for name in vars(settings)}
        return replace(settings, **{name: value for name, value in given.items() if value is not None})


@dataclass(frozen=True)
class Evaluation:
    """An evaluation's plan, with its arms and its dataset loaded. Its folder may be yet to be made."""

    folder: Path
    plan: Plan
    arms: Sequence[Arm]
    dataset: Dataset


def plan_evaluation(request: Request, notify: Notify) -> Evaluation:
    """Plans a new evaluation, which is to be stored among its baseline's sessions. Raises MurError."""
    settings, manifests = request.over(Settings()), [request.baseline or Path(), *request.variants]
    arms = _arms(manifests, settings, notify, env_file=request.env_file)
    home = arms[0].capsule.folder
    default = next(filter(os.path.exists, (Path(DATASET_FILE), home / DATASET_FILE)), Path(DATASET_FILE))
    path = request.dataset or default
    dataset = read_dataset(path, notify, private=private_paths(arms, path))
    return _evaluation((home / SESSIONS_FOLDER).resolve() / new_id("evr"), settings, arms, dataset)


def plan_resumption(record: Record, request: Request, notify: Notify) -> Evaluation:
    """Plans the rest of a stored evaluation. Raises MurError if what led to one of its verdicts has changed."""
    old = record.plan
    settings, (baseline, *variants) = request.over(old.settings), [Path(arm.manifest) for arm in old.arms]
    manifests = [request.baseline or baseline, *(request.variants or variants)]
    arms = _arms(manifests, settings, notify, env_file=request.env_file)
    path = request.dataset or Path(old.dataset)
    base = Path(old.base) if str(path.absolute()) == old.dataset else None
    dataset = read_dataset(path, notify, base, private_paths(arms, path))
    evaluation = _evaluation(record.folder.resolve(), settings, arms, dataset)
    if changed := list(_changes(record, evaluation.plan)):
        message = f"{old.id} cannot be resumed, since its results are from before a change to {name_list(changed)}"
        raise MurError("E-EVAL-004", message, "undo the change, or leave out --resume to start again")
    return evaluation


def _arms(manifests: Sequence[Path], settings: Settings, notify: Notify, *, env_file: bool) -> list[Arm]:
    if settings.url is None:
        return load_arms(manifests, settings.engine, notify, env_file=env_file)

    from murmur.evaluation.served import load_served_arms  # its HTTP client is slow to load

    if settings.engine:
        raise MurError("E-API-001", "--engine: with --url, the server decides that", "leave it out")
    return load_served_arms(settings.url, manifests)


def _evaluation(folder: Path, settings: Settings, arms: Sequence[Arm], dataset: Dataset) -> Evaluation:
    for arm in arms if settings.max_usd else ():
        arm.require_prices()
    cases = tuple(
        PlannedCase(case.id, shorten(" ".join(case.task.split()), TITLE_CHARACTERS), bool(case.check), case.digest)
        for case in dataset.cases
    )
    dataset_id = arms[0].capsule.manifest.observability.eval.dataset_id
    planned = tuple(arm.planned for arm in arms)
    plan = Plan(folder.name, str(dataset.path), dataset_id, str(dataset.base), settings, planned, cases)
    return Evaluation(folder, plan, arms, dataset)


def _changes(record: Record, new: Plan) -> Iterator[str]:
    """Names each part of a plan that has a verdict, and is now different or gone. Any other may be mended."""
    judged = [each for each in record.results.values() if each.verdict != "error"]
    arms, cases = {each.arm for each in judged}, {each.case_id for each in judged}
    kept = {*((arm.name, arm.digest) for arm in new.arms), *((case.id, case.digest) for case in new.cases)}
    for arm in record.plan.arms:
        if arm.name in arms and (arm.name, arm.digest) not in kept:
            yield f"the {arm.name} ({arm.manifest})"
    yield from (
        f"case {case.id}" for case in record.plan.cases if case.id in cases and (case.id, case.digest) not in kept
    )
    if any(each.repeat > new.settings.repeat for each in judged):
        yield f"--repeat, which was {record.plan.settings.repeat}"
