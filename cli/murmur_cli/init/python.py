"""Recognises a Python project, and the tool that installs it."""

from pathlib import Path

from murmur_cli.init.needs import ProjectNeeds
from murmur_cli.init.pip import has_tests, requirements_files, set_up_pip
from murmur_cli.init.poetry import set_up_poetry
from murmur_cli.init.project_files import Toml, read_toml, table
from murmur_cli.init.pyproject import ask_for_image, newer_python
from murmur_cli.init.uv import set_up_uv


def detect_python(folder: Path, needs: ProjectNeeds) -> None:
    """Adds the set-up of a Python project to `needs`, if the folder holds one."""
    has_settings = any((folder / name).is_file() for name in ("pyproject.toml", "setup.py"))
    if not (has_settings or requirements_files(folder) or has_tests(folder)):
        return
    settings = read_toml(folder / "pyproject.toml")
    tool = _tool(folder, settings)
    needs.kinds.append("Python" if tool == "pip" else f"Python ({tool})")
    needs.volumes.append(".venv")
    needs.for_agent.append("The project's Python and its tools are in .venv/bin.")
    {"uv": set_up_uv, "Poetry": set_up_poetry, "pip": set_up_pip}[tool](folder, settings, needs)
    if tool != "uv" and (version := newer_python(settings)):  # uv can download one
        ask_for_image(version, needs)


def _tool(folder: Path, settings: Toml) -> str:
    """The lock file tells best, since a project that has changed tools may still have the old one's settings."""
    uv = table(settings, "tool", "uv")
    has_uv_settings = uv.keys() - {"pip"} or (folder / "uv.toml").is_file()
    signs = (
        ("uv", settings and (folder / "uv.lock").is_file()),
        ("Poetry", settings and (folder / "poetry.lock").is_file()),
        ("uv", "workspace" in uv or ("project" in settings and has_uv_settings and uv.get("managed", True))),
        ("Poetry", "poetry" in table(settings, "tool")),
    )
    return next((tool for tool, is_seen in signs if is_seen), "pip")
