"""A Python project: its requirements, and the indexes that the user's pip would ask."""

import ast
import re
import shlex
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from murmur.errors import MurError
from murmur.text import read_text
from murmur_cli.init.needs import VARIABLE, ProjectNeeds, command_output, has_credentials

_PROJECT_FILES = ("pyproject.toml", "setup.py")
_FOR_TESTS = ("dev", "test", "tests", "testing")
_REQUIREMENTS = re.compile(rf"requirements([-_/](base|{'|'.join(_FOR_TESTS)}))?\.txt|(dev|test)[-_]requirements\.txt")
_URL_OPTIONS = ("index-url", "extra-index-url")
# Only pip's own code knows the second host that its default index keeps the files on.
_DEFAULT_INDEX = "from pip._internal.models.index import PyPI as i; print(i.simple_url, i.file_storage_domain)"


def detect_python(folder: Path, needs: ProjectNeeds) -> None:
    """Adds the set-up of a Python project to `needs`, if the folder holds one."""
    lists = [*sorted(folder.glob("*requirements*.txt")), *sorted(folder.glob("requirements/*.txt"))]
    names = [name for path in lists if _REQUIREMENTS.fullmatch(name := path.relative_to(folder).as_posix())]
    if not names and not any((folder / name).is_file() for name in _PROJECT_FILES):
        return
    needs.kinds.append("Python")
    needs.volumes.append(".venv")
    needs.run.append("test -x .venv/bin/pip || python3 -m venv --clear .venv")
    needs.for_agent.append("The project's Python and its tools are in .venv/bin.")
    for name in names:
        _read_requirements(folder / name, needs)
    if wanted := [*(word for name in names for word in ("-r", name)), *_own_requirements(folder, needs)]:
        options = ["--disable-pip-version-check", *_indexes(folder, needs)]
        if needs.secrets:  # pip stores a token with each reply that varies by it, where the agent could read it
            options.append("--no-cache-dir")
        needs.run.append(shlex.join([".venv/bin/pip", "install", *options, *wanted]))


def _own_requirements(folder: Path, needs: ProjectNeeds) -> Iterator[str]:
    settings = _pyproject(folder / "pyproject.toml")
    project = _table(settings, "project")
    extras, groups = _table(project, "optional-dependencies"), _table(settings, "dependency-groups")
    listed = [groups.get(name) for name in _FOR_TESTS]
    if "build-system" in settings or (folder / "setup.py").is_file():
        chosen = ",".join(name for name in _FOR_TESTS if name in extras)
        yield from ("-e", f".[{chosen}]" if chosen else ".")
    else:  # an application, which is not itself installed
        listed = [project.get("dependencies"), *map(extras.get, _FOR_TESTS), *listed]
    copied = [each for some in listed if isinstance(some, list) for each in some if isinstance(each, str)]
    if copied:
        needs.warnings.append("set-up names the packages in pyproject.toml one by one: keep the two in step")
    yield from copied


def _pyproject(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path)) if path.is_file() else {}
    except tomllib.TOMLDecodeError as error:
        raise MurError("E-MAN-002", f"{path}: {error}", "mend it, and run `mur init` again") from None


def _table(settings: dict[str, Any], name: str) -> dict[str, Any]:
    return value if isinstance(value := settings.get(name), dict) else {}


def _read_requirements(path: Path, needs: ProjectNeeds) -> None:
    """Adds the hosts that a requirements file names to `needs`, with the variables for their tokens."""
    for line in read_text(path).splitlines():
        for url in re.findall(r"https?://\S+", re.sub(r"(^|\s)#.*", "", line)):
            needs.allow_host(url)
            needs.secrets |= dict.fromkeys(VARIABLE.findall(url), f"what {path.name} expects")


def _indexes(folder: Path, needs: ProjectNeeds) -> Iterator[str]:
    """pip's options for the sandbox, which has none of the user's settings."""
    settings, default = _pip_settings(folder)
    if not default:
        needs.warnings.append("no pip was found to ask for its index: the first run names the hosts to allow")
    elif "index-url" not in settings:
        index, files = default.split()
        needs.allow_host(index)
        needs.allow_host(f"https://{files}")
    for option in _URL_OPTIONS:
        urls = settings.get(option, "").split()
        for url in urls:
            needs.allow_host(url)
        if any(map(has_credentials, urls)):
            needs.secrets[f"PIP_{option.upper().replace('-', '_')}"] = f"your pip's {option}, with its credentials"
        else:
            yield from (f"--{option}={url}" for url in urls)
    yield from (f"--trusted-host={host}" for host in settings.get("trusted-host", "").split())


def _pip_settings(folder: Path) -> tuple[dict[str, str], str | None]:
    """The user's pip settings, and its default index. Python runs isolated, so nothing in the project is imported."""
    for python in ("python3", sys.executable):
        if default := command_output(python, "-I", "-c", _DEFAULT_INDEX, folder=folder):
            listing = command_output(python, "-I", "-m", "pip", "config", "list", folder=folder) or ""
            found = re.findall(r"^(global|install|:env:)\.([\w-]+)=(['\"].*)$", listing, re.MULTILINE)
            by_rank = sorted(found, key=lambda each: ("global", "install", ":env:").index(each[0]))
            return {name: ast.literal_eval(value) for _, name, value in by_rank}, default
    return {}, None
