"""A project or a workspace that uv installs."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from murmur_cli.init.needs import ProjectNeeds, command_output, shell_word
from murmur_cli.init.pip import UsersPip, index_setting
from murmur_cli.init.project_files import Toml, listed, member_folders, read_toml, table, texts_under
from murmur_cli.init.pyproject import FOR_TESTS, allow_sources, ask_for_image, newer_python, pinned_python


def set_up_uv(folder: Path, settings: Toml, needs: ProjectNeeds) -> None:
    """Adds uv, and its install of every member of the workspace, to `needs`."""
    own = table(settings, "tool", "uv") | read_toml(folder / "uv.toml")
    workspace, pip = table(own, "workspace"), UsersPip.ask(folder)
    patterns = [*listed(workspace.get("members")), *(f"!{each}" for each in listed(workspace.get("exclude")))]
    members = member_folders(folder, patterns, "pyproject.toml")
    projects = [settings, *(read_toml(folder / name / "pyproject.toml") for name in members)]
    if not workspace and any(table(source).get("workspace") for source in table(own, "sources").values()):
        needs.warnings.append("this is a member of a uv workspace: run `mur init` in the workspace's own folder")

    tools = [own, *(table(project, "tool", "uv") for project in projects)]
    allow_sources([tools, read_toml(folder / "uv.lock")], needs)
    variables = _index_variables(own, pip, needs)
    _add_credentials(tools, needs)
    if version := pinned_python(folder) or next(filter(None, map(newer_python, projects)), None):
        _allow_python_download(version, folder, needs)
    pip.add_tool("uv", own.get("required-version"), needs, variables.get("UV_DEFAULT_INDEX", ""))

    words = [f"{name}={shell_word(value)}" for name, value in variables.items()]
    words += ["uv sync --all-packages", *_for_tests(projects)]
    if (folder / "uv.lock").is_file():  # or another index than the lock file's would have it rewritten
        words.append("--frozen")
    if needs.secrets:
        words.append("--no-cache")
    needs.run.append(" ".join(words))
    # `uv run` would first ask the indexes, which are closed to the agent. A hard link cannot cross mounts.
    needs.env |= {"UV_NO_SYNC": "1", "UV_LINK_MODE": "copy"}


def _for_tests(projects: Sequence[Toml]) -> Iterator[str]:
    for option, keys in (("--extra", ("project", "optional-dependencies")), ("--group", ("dependency-groups",))):
        yield from (f"{option} {name}" for name in FOR_TESTS if any(name in table(each, *keys) for each in projects))


def _index_variables(own: Toml, pip: UsersPip, needs: ProjectNeeds) -> dict[str, str]:
    """The variables that give the sandbox's uv the user's indexes. If their uv names none, they are those of pip."""
    home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    users = read_toml(Path("/etc/uv/uv.toml")) | read_toml(home / "uv/uv.toml")
    default = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
    default = default or ("" if _default_index(own) else _default_index(users))
    named = [each for each in map(table, listed(users.get("index"))) if not each.get("default")]
    others = [
        *(url for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL") for url in os.environ.get(name, "").split()),
        *(f"{each.get('name', '')}={each.get('url')}".removeprefix("=") for each in named if not each.get("explicit")),
        *texts_under(users.get("extra-index-url"), [""]),
    ]
    variables = {
        "UV_DEFAULT_INDEX": index_setting(default, "UV_DEFAULT_INDEX", "your uv's default index", needs),
        "UV_INDEX": index_setting(" ".join(others), "UV_INDEX", "your uv's other indexes", needs),
    }
    if not default and not _default_index(own):
        variables["UV_DEFAULT_INDEX"] = pip.indexes("index-url", needs)
        variables["UV_INDEX"] = variables["UV_INDEX"] or pip.indexes("extra-index-url", needs)
        variables["UV_INSECURE_HOST"] = " ".join(pip.trusted_hosts(needs))
    _add_credentials([{"index": named}], needs)
    return {name: value for name, value in variables.items() if value}


def _default_index(settings: Toml) -> str:
    urls = [each.get("url") for each in map(table, listed(settings.get("index"))) if each.get("default")]
    return str(next(iter(urls), None) or settings.get("index-url", ""))


def _add_credentials(tools: Sequence[Toml], needs: ProjectNeeds) -> None:
    """Adds the variables in which the user has, or must have, the credentials of each named index."""
    for index in (table(each) for tool in tools for each in listed(tool.get("index"))):
        if "name" in index:
            is_required = index.get("authenticate") == "always"
            needs.add_login("UV_INDEX", str(index["name"]), str(index.get("url")), is_required=is_required)


def _allow_python_download(version: str, folder: Path, needs: ProjectNeeds) -> None:
    """Allows the host from which the user's uv would download Python. Nothing of the project's is read for that."""
    command = ("uv", "python", "list", "--no-config", "--offline", "--only-downloads", "--output-format=json", version)
    if downloads := json.loads(command_output(*command, folder=Path(folder.resolve().anchor)) or "[]"):
        allow_sources(downloads[0], needs)
    else:
        ask_for_image(version, needs)
