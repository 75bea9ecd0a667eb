"""A project that Yarn installs. Yarn 1 reads npm's settings, and later versions have their own."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from murmur.text import read_text
from murmur.workspace.layout import WORKSPACE
from murmur_cli.init.needs import TOOLS, NeededSecret, ProjectNeeds, has_credentials
from murmur_cli.init.npm import Settings, add_tool, ask_npm, users_settings, write_npmrc
from murmur_cli.init.package_json import NodeProject
from murmur_cli.init.project_files import read_yaml, table, texts_under

_SETTINGS_FILE = ".yarnrc.yml"
_REGISTRY = "npmRegistryServer"
_CREDENTIALS = ("npmAuthToken", "npmAuthIdent")
_PASSED_ON = (_REGISTRY, *_CREDENTIALS, "npmAlwaysAuth", "npmRegistries", "npmScopes", "unsafeHttpWhitelist")
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::?-[^}]*)?\}")
_OLD_REGISTRY = re.compile(r'^"?((?:@[^:\s]+:)?registry)"? +"?([^\s"]+)', re.MULTILINE)
_WRITTEN_BY = {"4": "2", "5": "3", "6": "3"}  # for each older format of the lock file, the version that writes it


def set_up_yarn(project: NodeProject, needs: ProjectNeeds) -> None:
    """Adds Yarn, and its install of every workspace, to `needs`."""
    version = project.version or _major_version(project)
    is_present = f"yarn --version 2>/dev/null | grep -qw {shlex.quote(f'^{version}')}"
    if version.partition(".")[0] == "1":
        _set_up_yarn_1(project, is_present, version, needs)
    else:
        _set_up_later_yarn(project, is_present, version, needs)


def _major_version(project: NodeProject) -> str:
    if form := re.search(r"^__metadata:\s+version: (\d+)", project.lock or "", re.MULTILINE):
        return _WRITTEN_BY.get(form[1], "4")
    return "4" if not project.lock and (project.folder / _SETTINGS_FILE).is_file() else "1"


def _set_up_yarn_1(project: NodeProject, is_present: str, version: str, needs: ProjectNeeds) -> None:
    needs.volumes += project.package_folders
    asked = ask_npm(project.folder, needs)
    for path in (Path.home() / ".yarnrc", project.folder / ".yarnrc"):
        asked |= _OLD_REGISTRY.findall(read_text(path)) if path.is_file() else []
    # Without this, Yarn 1 sends a token only for the packages that have a scope.
    write_npmrc(
        users_settings(project.folder, asked, needs) | ({"always-auth": "true"} if needs.secrets else {}), needs
    )
    add_tool(project.folder, is_present, f"yarn@{version}", needs)
    needs.run.append("yarn install --pure-lockfile --non-interactive")
    # As uid 0 it would not use the home, and would keep its cache in /tmp, which takes memory.
    needs.env |= {"YARN_CACHE_FOLDER": "${HOME}/.cache/yarn", "YARN_DISABLE_SELF_UPDATE_CHECK": "true"}


def _set_up_later_yarn(project: NodeProject, is_present: str, version: str, needs: ProjectNeeds) -> None:
    own, users = read_yaml(project.folder / _SETTINGS_FILE), read_yaml(Path.home() / _SETTINGS_FILE)
    users |= {key: os.environ[name] for key in (_REGISTRY, *_CREDENTIALS) if (name := _variable(key)) in os.environ}
    passed = {key: _without_secrets(key, users[key], needs) for key in _PASSED_ON if key in users}
    is_checked_in = isinstance(own.get("yarnPath"), str)
    if not is_checked_in or _REGISTRY not in own | passed:
        asked = ask_npm(project.folder, needs)
        npm = users_settings(project.folder, asked, needs)
        write_npmrc(npm, needs)
        passed = passed if _REGISTRY in own | passed else _from_npm(asked, npm) | passed
    _read_registries([own, passed], needs)

    if is_checked_in:
        copy = f"install -D {shlex.quote(own['yarnPath'])} {TOOLS}/bin/yarn"  # it hands over to the project's own
        needs.add_tool(is_present, copy)
    else:
        add_tool(project.folder, is_present, f"@yarnpkg/cli-dist@{version}", needs)

    passed |= {"httpProxy": "${HTTP_PROXY}", "httpsProxy": "${HTTPS_PROXY}", "enableTelemetry": False}
    if own.get("nodeLinker", "pnp") == "pnp":
        # .pnp.cjs names the cache, so with one in the project it is right both here and in the sandbox.
        passed["enableGlobalCache"] = False
        needs.warnings.append("set-up rewrites Yarn's .pnp.cjs and .yarn in the workdir: run `yarn` after a session")
    else:
        needs.volumes += project.package_folders
        passed["installStatePath"] = "${HOME}/.yarn/install-state.gz"
        if own["nodeLinker"] == "pnpm":  # it makes hard links from there, which cannot cross mounts
            passed["globalFolder"] = str(WORKSPACE / "node_modules" / ".yarn")
    needs.run.append(f"printf %s {shlex.quote(json.dumps(passed))} > ~/{_SETTINGS_FILE}")
    needs.run.append("yarn install" if project.lock is None else "yarn install --immutable")


def _variable(key: str) -> str:
    return "YARN_" + re.sub("(?=[A-Z])", "_", key).upper()


def _without_secrets(key: str, value: Any, needs: ProjectNeeds) -> Any:
    """One of the user's settings, with a variable in place of each credential."""
    if isinstance(value, dict):
        return {name: _without_secrets(name, inner, needs) for name, inner in value.items()}
    if (key in _CREDENTIALS or has_credentials(str(value))) and not _VARIABLE.fullmatch(str(value)):
        name = needs.free_name("NPM_TOKEN")
        needs.secrets[name] = NeededSecret(f"your {key}, as Yarn has it", [])  # its registry is found later
        return f"${{{name}}}"
    return value


def _from_npm(asked: Settings, npm: Settings) -> dict[str, Any]:
    """Yarn's settings for the registry of the user's npm, with its token."""
    if not (registry := npm.get("registry", asked.get("registry"))) or has_credentials(registry):
        return {}
    place = urlsplit(registry)
    settings: dict[str, Any] = {_REGISTRY: registry.rstrip("/")}
    if place.scheme == "http":
        settings["unsafeHttpWhitelist"] = [place.hostname]
    for name, token in npm.items():
        if name.endswith(":_authToken") and f"//{place.netloc}{place.path}/".startswith(name.rpartition(":")[0]):
            settings |= {"npmAuthToken": token, "npmAlwaysAuth": True}
    return settings


def _read_registries(files: list[dict[str, Any]], needs: ProjectNeeds) -> None:
    """Adds the hosts that Yarn's settings name to `needs`, with the variables that they use."""
    default = next((str(each[_REGISTRY]) for each in files if _REGISTRY in each), "")
    for settings in files:
        for registry, text in _uses(settings, default):
            for name in _VARIABLE.findall(text):
                needs.add_secret(name, f"what {_SETTINGS_FILE} expects", os.path.expandvars(registry))
    for url in texts_under(files, [_REGISTRY]):
        needs.allow_host(os.path.expandvars(url))
    if not all(map(_VARIABLE.search, texts_under(files, _CREDENTIALS))):
        needs.warnings.append(f"{_SETTINGS_FILE} holds a token that the agent can read: write ${{NPM_TOKEN}} there")


def _uses(settings: dict[str, Any], registry: str) -> Iterator[tuple[str, str]]:
    """Each setting that may name a variable, after the registry that it is a credential for, if it is one."""
    if _REGISTRY in settings:
        registry = str(settings[_REGISTRY])
        yield "", registry
    yield from ((registry, str(settings[key])) for key in _CREDENTIALS if key in settings)
    for scope in table(settings, "npmScopes").values():
        yield from _uses(table(scope), registry)
    for url, inner in table(settings, "npmRegistries").items():
        yield from _uses(table(inner), re.sub("^//", "https://", str(url)))
