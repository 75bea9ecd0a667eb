"""A project that npm installs, the registries that the user's npm would ask, and which of them want a token."""

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from murmur.text import read_text
from murmur_cli.init.needs import TOOLS, VARIABLE, ProjectNeeds, command_output, has_credentials, shell_word

# With --no-save it follows the lock file and leaves it alone. `npm ci` would empty the volume at each run.
_INSTALL = "npm install --no-save --no-audit --no-fund"
# Or the agent's `npm test` would ask the public registry for a newer npm, and the run would advise allowing that.
_QUIET = "update-notifier=false"
_CACHE = "/tmp/npm-cache"  # npm stores a token with each reply that varies by it, so the cache must not stay
_SETTING = re.compile(r"""^[ \t]*([^\s#;=]+)[ \t]*=[ \t]*["']?([^\s"']+)""", re.MULTILINE)
_REGISTRY = re.compile(r"(@[^:]+:)?registry")
_CREDENTIAL = re.compile(r"//(?P<place>(?P<host>[^/]+)\S*?)/?:(?P<kind>_authToken|_auth|_password)")

Settings = dict[str, str]


def set_up_npm(folder: Path, needs: ProjectNeeds) -> None:
    """Adds an install by npm to `needs`."""
    settings = users_settings(folder, ask_npm(folder, needs), needs)
    options = [shell_word(f"--{name}={value}") for name, value in settings.items() if _REGISTRY.fullmatch(name)]
    variables = [shell_word(f"npm_config_{name}={value}") for name, value in settings.items() if name[:2] == "//"]
    install = " ".join([*(["env", *variables] if variables else []), _INSTALL, *options])
    needs.run.append(f"echo {_QUIET} > ~/.npmrc")
    needs.run += [f"{install} --cache={_CACHE}", f"rm -rf {_CACHE}"] if needs.secrets else [install]


def write_npmrc(settings: Settings, needs: ProjectNeeds) -> None:
    """Has set-up write the sandbox's own ~/.npmrc. It names the variables of the tokens, and holds none."""
    lines = [_QUIET, *(f"{name}={value}" for name, value in settings.items())]
    needs.run.append(f"printf '%s\\n' {shlex.join(lines)} > ~/.npmrc")


def add_tool(folder: Path, is_present: str, package: str, needs: ProjectNeeds) -> None:
    """Has set-up install another package manager with npm, unless the command `is_present` succeeds."""
    own = " --globalconfig=.npmrc" if (folder / ".npmrc").is_file() else ""  # --global passes over that file
    install = f"npm install --global --force --prefix {TOOLS}{own} --cache={_CACHE} {shlex.quote(package)}"
    needs.add_tool(is_present, f"({install} && rm -rf {_CACHE})")


def ask_npm(folder: Path, needs: ProjectNeeds) -> Settings:
    """The settings that the user's npm has in this folder. It shows no token."""
    settings: Settings = json.loads(command_output("npm", "config", "list", "--json", folder=folder) or "{}")
    if not settings:
        needs.warnings.append("no npm was found to ask for its registry: the first run names the hosts to allow")
    return settings


def users_settings(folder: Path, asked: Settings, needs: ProjectNeeds) -> Settings:
    """The registries and credentials that the project's .npmrc lacks, with `${NAME}` in place of each secret.

    The hosts and the secrets are added to `needs`, also those of the project's file, which the sandbox sees.
    """
    registries = {name: url for name, url in asked.items() if _REGISTRY.fullmatch(name)}
    for url in registries.values():
        needs.allow_host(url)
    own, users = _npmrc(folder / ".npmrc"), _npmrc(Path(asked.get("userconfig", "")))
    hosts = {host: url for url in registries.values() for host in url.split("/")[2:3]}
    return dict([*_registries(registries, own, users, needs), *_credentials(hosts, own, users, needs)])


def _registries(registries: Settings, own: Settings, users: Settings, needs: ProjectNeeds) -> Iterator[tuple[str, str]]:
    for name, url in registries.items():
        written = (users | own).get(name, "")
        variables = VARIABLE.findall(written)  # npm has put their values in `url`
        needs.add_url_secrets(written, f"what npm's {name} expects", url)
        if name in own:
            continue
        if variables:
            yield name, written
        elif has_credentials(url):
            needs.warnings.append(f"npm's {name} holds credentials, so it is left out: move them to _authToken")
        else:
            yield name, url


def _credentials(hosts: Settings, own: Settings, users: Settings, needs: ProjectNeeds) -> Iterator[tuple[str, str]]:
    """They are matched by host, since a registry may keep its files under another path, with a token of its own."""
    for key, value in (users | own).items():
        if not (credential := _CREDENTIAL.fullmatch(key)) or credential["host"] not in hosts:
            continue
        named = VARIABLE.fullmatch(value)
        if key in own and not named:
            needs.warnings.append(".npmrc holds a token that the agent can read: write ${NPM_TOKEN} in its place")
            continue
        kind = "token" if credential["kind"] == "_authToken" else f"{credential['kind']}, as in .npmrc,"
        what = f"your {kind} for {credential['place']}"
        name = named[1] if named else needs.free_name("NPM_TOKEN")
        needs.add_secret(name, what, hosts[credential["host"]])
        if key not in own:
            yield key, f"${{{name}}}"
        if (user := key.replace(":_password", ":username")) != key and user in users and user not in own:
            yield user, users[user]


def _npmrc(path: Path) -> Settings:
    return dict(_SETTING.findall(read_text(path))) if path.is_file() else {}
