"""What a Python project's files say of its indexes and of its version of Python."""

import re
from pathlib import Path

from murmur.text import read_text
from murmur_cli.init.needs import ProjectNeeds
from murmur_cli.init.project_files import Toml, table, texts_under

FOR_TESTS = ("dev", "test", "tests", "testing")  # the names of the extras and groups that set-up installs
IMAGE_PYTHON = 11  # the minor version in the default image

_SOURCE_KEYS = ("url", "git", "registry", "index-url", "extra-index-url", "find-links")


def allow_sources(settings: object, needs: ProjectNeeds) -> None:
    """Allows the hosts of the indexes, files and repositories that a lock file or a tool's settings name."""
    origins = ("/".join(url.split("/")[:3]) for url in texts_under(settings, _SOURCE_KEYS))
    for origin in dict.fromkeys(origins):
        needs.allow_host(origin)


def newer_python(settings: Toml) -> str | None:
    """The oldest Python that the project takes, if that is newer than the default image's."""
    bounds = table(settings, "project").get("requires-python")
    bounds = bounds or table(settings, "tool", "poetry", "dependencies").get("python")
    oldest = re.search(r"(?:^|>=?|==|~=?|\^) *3\.(\d+)", str(bounds))
    return f"3.{oldest[1]}" if oldest and int(oldest[1]) > IMAGE_PYTHON else None


def pinned_python(folder: Path) -> str | None:
    """The Python that .python-version names, if that is not the default image's."""
    path = folder / ".python-version"
    pinned = re.search(r"^[^#\n]*?\b(3\.\d+(\.\d+)?)", read_text(path), re.MULTILINE) if path.is_file() else None
    return pinned[1] if pinned and pinned[1] != f"3.{IMAGE_PYTHON}" else None


def ask_for_image(version: str, needs: ProjectNeeds) -> None:
    problem = f"the project wants Python {version}, and the default image has 3.{IMAGE_PYTHON}"
    if not needs.has_image:
        needs.warnings.append(f"{problem}: set sandbox.image to python:{version}, for example")
