"""A Node project: the registries that the user's npm would ask, and which of them want a token."""

import json
import re
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path

from murmur.text import read_text
from murmur_cli.init.needs import VARIABLE, ProjectNeeds, command_output, has_credentials

# With --no-save it follows the lock file and leaves it alone. `npm ci` would empty the volume at each run.
_INSTALL = "npm install --no-save --no-audit --no-fund"
# Or the agent's `npm test` would ask the public registry for a newer npm, and the run would advise allowing that.
_QUIET = "echo update-notifier=false > ~/.npmrc"
_CACHE = "/tmp/npm-cache"  # npm stores a token with each reply that varies by it, so the cache must not stay
_SETTING = re.compile(r"""^[ \t]*([^\s#;=]+)[ \t]*=[ \t]*["']?([^\s"']+)""", re.MULTILINE)
_REGISTRY = re.compile(r"(@[^:]+:)?registry")
_CREDENTIAL = re.compile(r"//(?P<place>(?P<host>[^/]+)\S*?)/?:(?P<kind>_authToken|_auth|_password)")

Settings = dict[str, str]


def detect_node(folder: Path, needs: ProjectNeeds) -> None:
    """Adds the set-up of a Node project to `needs`, if the folder holds one."""
    if not (folder / "package.json").is_file():
        return
    needs.kinds.append("Node")
    needs.volumes += ["node_modules", *(f"{name}/node_modules" for name in _workspaces(folder))]
    needs.for_agent.append("The project's Node packages are installed.")
    if (folder / "pnpm-lock.yaml").exists():
        needs.warnings.append("set-up uses npm, which does not read pnpm-lock.yaml: change it if the image has pnpm")
    settings = json.loads(command_output("npm", "config", "list", "--json", folder=folder) or "{}")
    if not settings:
        needs.warnings.append("no npm was found to ask for its registry: the first run names the hosts to allow")
    registries = {name: url for name, url in settings.items() if _REGISTRY.fullmatch(name)}
    for url in registries.values():
        needs.allow_host(url)

    # The sandbox sees the project's .npmrc. What the user's own holds must be passed to it.
    own, users = _npmrc(folder / ".npmrc"), _npmrc(Path(settings.get("userconfig", "")))
    options = [*_options(registries, own, users, needs)]
    variables = [*_tokens({host for url in registries.values() for host in url.split("/")[2:3]}, own, users, needs)]
    install = " ".join([*(["env", *variables] if variables else []), _INSTALL, *options])
    needs.run += [_QUIET, f"{install} --cache={_CACHE}", f"rm -rf {_CACHE}"] if needs.secrets else [_QUIET, install]


def _workspaces(folder: Path) -> list[str]:
    """The folders of the project's npm workspaces, in which npm also installs and prunes."""
    try:
        listed = json.loads(read_text(folder / "package.json"))["workspaces"]
        patterns = listed["packages"] if isinstance(listed, dict) else listed
        found = {file.parent.relative_to(folder) for each in patterns for file in folder.glob(f"{each}/package.json")}
    except (ValueError, KeyError, TypeError, NotImplementedError):  # the last is for an absolute pattern
        return []
    return sorted(path.as_posix() for path in found if path.parts and not {"..", "node_modules"} & {*path.parts})


def _options(registries: Settings, own: Settings, users: Settings, needs: ProjectNeeds) -> Iterator[str]:
    """The options that point the sandbox's npm at the user's registries."""
    for name, url in registries.items():
        written = (users | own).get(name, "")
        variables = VARIABLE.findall(written)  # npm has put their values in `url`
        needs.secrets |= dict.fromkeys(variables, f"what npm's {name} expects")
        if name in own:
            continue
        if variables:
            pieces = VARIABLE.split(f"--{name}={written}")
            yield "".join(f'"${each}"' if index % 2 else shlex.quote(each) for index, each in enumerate(pieces))
        elif has_credentials(url):
            needs.warnings.append(f"npm's {name} holds credentials, so it is left out: move them to _authToken")
        else:
            yield shlex.quote(f"--{name}={url}")


def _tokens(hosts: Collection[str], own: Settings, users: Settings, needs: ProjectNeeds) -> Iterator[str]:
    """The variables that give npm its credentials, which are also added to `needs` as secrets.

    They are matched by host, since a registry may keep its files under another path, with a token of its own.
    """
    for key, value in (users | own).items():
        if not (credential := _CREDENTIAL.fullmatch(key)) or credential["host"] not in hosts:
            continue
        named = VARIABLE.fullmatch(value)
        if key in own and not named:
            needs.warnings.append(".npmrc holds a token that the agent can read: write ${NPM_TOKEN} in its place")
            continue
        name = named[1] if named else _unused("NPM_TOKEN", needs.secrets)
        what = "token" if credential["kind"] == "_authToken" else f"{credential['kind']}, as in .npmrc,"
        needs.secrets[name] = f"your {what} for {credential['place']}"
        if key not in own:
            yield f'{shlex.quote(f"npm_config_{key}=")}"${name}"'
        if (user := key.replace(":_password", ":username")) != key and user in users and user not in own:
            yield shlex.quote(f"npm_config_{user}={users[user]}")


def _unused(name: str, taken: Collection[str]) -> str:
    return f"{name}_{len(taken) + 1}" if name in taken else name


def _npmrc(path: Path) -> Settings:
    return dict(_SETTING.findall(read_text(path))) if path.is_file() else {}
