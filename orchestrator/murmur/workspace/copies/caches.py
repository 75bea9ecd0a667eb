"""The folders that installing or testing a Python project writes. They are no work, even if git would track them."""

from murmur.file_names import lineage
from murmur.workspace.snapshots.snapshot import Snapshot

_CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"})
_CACHE_IF_NEW = ".egg-info"  # some projects keep such a folder among their own files


def is_cache(first: Snapshot, path: str) -> bool:
    """Whether a path is a cache, or is in one, given a session's first snapshot. A folder's path ends in a slash."""
    return any(
        folder.rpartition("/")[2] in _CACHES or (folder.endswith(_CACHE_IF_NEW) and f"{folder}/" not in first.folders)
        for folder in lineage(path.rpartition("/")[0])
    )
