"""The folders that installing or testing a Python project writes. They are no work, even if git would track them."""

from murmur.workspace.snapshots.snapshot import Snapshot

_CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"})
_CACHE_IF_NEW = ".egg-info"  # some projects keep such a folder among their own files


def is_cache(first: Snapshot, folder: str) -> bool:
    """Whether a folder is a cache, given a session's first snapshot."""
    is_new = f"{folder}/" not in first.folders
    return folder.rpartition("/")[2] in _CACHES or (is_new and folder.endswith(_CACHE_IF_NEW))
