"""A project that Poetry installs."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from murmur_cli.init.needs import ProjectNeeds
from murmur_cli.init.pip import MAKE_VENV, UsersPip
from murmur_cli.init.project_files import Toml, listed, read_toml, table
from murmur_cli.init.pyproject import FOR_TESTS, allow_sources


def set_up_poetry(folder: Path, settings: Toml, needs: ProjectNeeds) -> None:
    """Adds Poetry, and its install of the project into .venv, to `needs`."""
    own, pip = table(settings, "tool", "poetry"), UsersPip.ask(folder)
    allow_sources([own, read_toml(folder / "poetry.lock")], needs)
    sources = [table(each) for each in listed(own.get("source"))]
    is_replaced = any(source.get("priority", "primary") in ("primary", "default") for source in sources)
    if not is_replaced or any("url" not in source for source in sources):  # only the public index needs no URL
        pip.allow_public_index(needs)
    logins = table(read_toml(_config_folder() / "auth.toml"), "http-basic")
    for name, url in ((str(source.get("name")), str(source.get("url"))) for source in sources):
        needs.add_login("POETRY_HTTP_BASIC", name, url, is_required=name in logins)
    pip.add_tool("poetry", own.get("requires-poetry"), needs)

    words = ["poetry install --no-interaction", *_for_tests(settings, own)]
    if not _has_package(folder, settings, own):
        words.append("--no-root")
    if needs.secrets:
        words.append("--no-cache")
    needs.run += [MAKE_VENV, " ".join(words)]
    needs.env["POETRY_VIRTUALENVS_IN_PROJECT"] = "true"


def _for_tests(settings: Toml, own: Toml) -> Iterator[str]:
    extras = table(own, "extras") | table(settings, "project", "optional-dependencies")
    yield from (f"--extras {name}" for name in FOR_TESTS if name in extras)
    yield from (f"--with {name}" for name in FOR_TESTS if table(own, "group", name).get("optional"))


def _has_package(folder: Path, settings: Toml, own: Toml) -> bool:
    """Whether Poetry will find code to install. For an application that has none, its install would fail."""
    module = re.sub(r"[-_.]+", "_", str(table(settings, "project").get("name") or own.get("name"))).lower()
    places = [folder / parent / f"{module}{suffix}" for parent in ("", "src") for suffix in ("", ".py")]
    backend = str(table(settings, "build-system").get("build-backend", "poetry"))
    return bool(own.get("packages")) or not backend.startswith("poetry") or any(map(os.path.exists, places))


def _config_folder() -> Path:
    if chosen := os.environ.get("POETRY_CONFIG_DIR"):
        return Path(chosen)
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support/pypoetry"
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "pypoetry"
