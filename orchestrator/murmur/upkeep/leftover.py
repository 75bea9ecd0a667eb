"""Something of ours that nothing uses."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from murmur.workspace.trees import disk_usage, remove_tree


@dataclass(frozen=True)
class Leftover:
    kind: str
    name: str
    size: int | None  # the bytes that its removal frees; None if only `remove` can tell, and returns them
    remove: Callable[[], int | None]

    @classmethod
    def on_disk(cls, kind: str, path: Path) -> "Leftover":
        if path.is_dir() and not path.is_symlink():
            return cls(kind, str(path), disk_usage([path]), partial(remove_tree, path))
        return cls(kind, str(path), path.lstat().st_blocks * 512, path.unlink)
