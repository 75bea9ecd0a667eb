"""What a session is opened with."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from murmur.errors import Notify
from murmur.manifest.capsule import Capsule
from murmur.trace.writer import Observer


@dataclass(frozen=True)
class SessionPlan:
    capsule: Capsule
    notify: Notify
    workdir: Path | None = None
    inputs: Sequence[Path] = ()  # files that this launch trusts, beyond those that the manifest names
    observers: Sequence[Observer] = ()
    in_a_copy: bool = False  # of the workdir, which is then left as it is
    as_found_by: Path | None = None  # the folder of a session whose first snapshot that copy is made from
