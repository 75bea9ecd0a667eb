"""The capsules that an evaluation compares."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from murmur.errors import Notify
from murmur.evaluation.record import PlannedArm
from murmur.locations import PROJECT_FOLDER, SESSIONS_FOLDER
from murmur.manifest.capsule import Capsule, load_capsule
from murmur.manifest.support import check_support
from murmur.manifest.variables import ENV_FILE
from murmur.session.attempt import Attempt, AttemptResult, run_attempt
from murmur.session.digests import file_sha256
from murmur.session.fingerprint import fingerprint
from murmur.session.preflight import preflight_checks
from murmur.trace.writer import Observer


@dataclass(frozen=True)
class Arm:
    """A capsule that is ready to launch, and what the plan says of it."""

    capsule: Capsule
    planned: PlannedArm

    @property
    def name(self) -> str:
        return self.planned.name

    def require_prices(self) -> None:
        """Raises MurError unless what its model costs is known."""
        if not (self.capsule.manifest.inference and self.capsule.manifest.inference.pricing):
            hint = "add it, in USD per million tokens, or cap the spending with --max-tokens"
            raise self.capsule.error("E-MAN-001", ("inference", "pricing"), "is required by --max-usd", hint)

    async def run(
        self, attempt: Attempt, notify: Notify, observers: Sequence[Observer], stop: asyncio.Event
    ) -> AttemptResult:
        """As `run_attempt`."""
        return await run_attempt(self.capsule, attempt, notify, observers, stop)


def arm_names(count: int) -> list[str]:
    return ["baseline", "variant", *(f"variant-{number}" for number in range(2, count))][:count]


def load_arms(manifests: Sequence[Path], engine: str | None, notify: Notify, *, env_file: bool) -> list[Arm]:
    """Loads the baseline and then each variant. Raises MurError for one whose every launch would be refused."""
    capsules = [load_capsule(path, notify, env_file=env_file) for path in manifests]
    return [
        _arm(name, capsule, engine, notify) for name, capsule in zip(arm_names(len(capsules)), capsules, strict=True)
    ]


def private_paths(arms: Sequence[Arm], dataset: Path) -> tuple[Path, ...]:
    """What no trial's start includes. A launch hides keys and records by their paths, which a copy would not have."""
    capsules = [arm.capsule for arm in arms]
    beside = (each.folder / name for each in capsules for name in (ENV_FILE, SESSIONS_FOLDER, PROJECT_FOLDER))
    return tuple(path.resolve() for path in (dataset, *(each.document.path for each in capsules), *beside))


def _arm(name: str, capsule: Capsule, engine: str | None, notify: Notify) -> Arm:
    capsule = capsule.amended("trace", retain=None)  # the reports need every trial
    capsule = capsule.amended("sandbox", engine=engine) if engine else capsule
    check_support(capsule, notify, launching=True)
    for check in preflight_checks(capsule, notify).values():
        check()
    manifest, (model, digest) = capsule.manifest, fingerprint(capsule)
    agent = manifest.external_agent.name if manifest.external_agent else None
    path = capsule.document.path.absolute()
    return Arm(capsule, PlannedArm(name, str(path), manifest.name, model, agent, digest, file_sha256(path)))
