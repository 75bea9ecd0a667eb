"""The host folders in which `mur` keeps its sessions, settings and own files."""

from pathlib import Path

SESSIONS_FOLDER = "workdir"  # beside the manifest
PROJECT_FOLDER = ".murmur"  # in a --workdir, and for a project's own settings and store

_PACKAGE = Path(__file__).parent


def murmur_home() -> Path:
    """The folder of the user's settings, stores and state. No sandbox ever sees it."""
    return Path.home() / ".murmur"


def bundled_folder(folder: str) -> Path:
    """A top-level folder of the repository, such as `images`, in a wheel or in a checkout."""
    in_wheel = _PACKAGE / "_shipped" / folder
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parents[1] / folder
