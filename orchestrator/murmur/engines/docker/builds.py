"""Records the images built for this home folder, so that `mur prune` removes no other home's images."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from murmur.disk import is_gone
from murmur.locations import murmur_home

FORMAT_VERSION = 1


@dataclass(frozen=True)
class BuiltImage:
    """The record of one built image: a file named after its tag, and dated by its last use."""

    tag: str
    image_id: str
    dockerfile: Path  # the last Dockerfile that used the image

    def save(self) -> None:
        """Writes the record. A failure is ignored, since it only means that the image is never pruned."""
        record = {"version": FORMAT_VERSION, "id": self.image_id, "dockerfile": str(self.dockerfile)}
        with suppress(OSError):
            _folder().mkdir(parents=True, exist_ok=True, mode=0o700)
            (_folder() / self.tag).write_text(json.dumps(record))

    def delete(self) -> None:
        (_folder() / self.tag).unlink(missing_ok=True)


def record_use(tag: str, dockerfile: Path) -> None:
    """Marks a recorded image as just used by this Dockerfile."""
    if built := _read(tag):
        BuiltImage(tag, built.image_id, dockerfile).save()


def superseded() -> list[BuiltImage]:
    """The images whose Dockerfile is gone or has since built another image, most recently used first."""
    latest: dict[Path, BuiltImage] = {}
    found = []
    for file in sorted(_folder().glob("*:*"), key=lambda file: file.lstat().st_mtime_ns, reverse=True):
        if built := _read(file.name):
            is_latest = latest.setdefault(built.dockerfile, built) is built
            if not is_latest or is_gone(built.dockerfile):
                found.append(built)
    return found


def _folder() -> Path:
    return murmur_home() / "images"


def _read(tag: str) -> BuiltImage | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads((_folder() / tag).read_bytes())
        if record["version"] == FORMAT_VERSION:
            return BuiltImage(tag, str(record["id"]), Path(record["dockerfile"]))
    return None
