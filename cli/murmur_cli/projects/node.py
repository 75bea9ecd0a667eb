"""A Node project: the registries that the user's npm would ask, and which of them want a token."""

import json
import re
import shlex
from pathlib import Path

from murmur.text import read_text
from murmur_cli.projects.needs import VARIABLE, Needs, ask, has_credentials

# With --no-save it follows the lock file and leaves it alone. `npm ci` would empty the volume at each run.
_INSTALL = "npm install --no-save --no-audit --no-fund --no-update-notifier"
_CREDENTIAL = re.compile(r"^\s*(//\S+/):(_authToken|_auth)\s*=\s*(\S+)", re.MULTILINE)


def recognise_node(folder: Path, needs: Needs) -> None:
    if not (folder / "package.json").is_file():
        return
    needs.kinds.append("Node")
    needs.volumes.append("node_modules")
    needs.for_agent.append("The project's Node packages are installed.")
    if (folder / "pnpm-lock.yaml").exists():
        needs.warnings.append("set-up uses npm, which does not read pnpm-lock.yaml: change it if the image has pnpm")
    settings = json.loads(ask("npm", "config", "list", "--json", folder=folder) or "{}")
    if not settings:
        needs.warnings.append("no npm was found to ask for its registry: the first run names the hosts to allow")
    registries = {name: url for name, url in settings.items() if re.fullmatch("(@[^:]+:)?registry", name)}
    options = []
    for name, url in registries.items():
        needs.reach(url)
        if has_credentials(url):
            needs.warnings.append(f"npm's {name} holds credentials, so it is left out: move them to _authToken")
        else:
            options.append(shlex.quote(f"--{name}={url}"))
    variables = _tokens(folder / ".npmrc", Path(settings.get("userconfig", "")), list(registries.values()), needs)
    needs.run.append(" ".join([*(["env", *variables] if variables else []), _INSTALL, *options]))


def _tokens(own: Path, users: Path, registries: list[str], needs: Needs) -> list[str]:
    """The sandbox sees the project's .npmrc. What the user's own holds is passed in npm's variables."""
    in_project = _credentials(own)
    variables: list[str] = []
    for (place, key), value in (_credentials(users) | in_project).items():
        if not any(place in f"{url}/" for url in registries):
            continue
        named = VARIABLE.fullmatch(value)
        if (place, key) in in_project and not named:
            needs.warnings.append(f"{own} holds a token that the agent can read: write ${{NPM_TOKEN}} in its place")
            continue
        name = named[1] if named else "NPM_TOKEN" + f"_{len(variables) + 1}" * ("NPM_TOKEN" in needs.secrets)
        needs.secrets[name] = f"your token for {place.strip('/')}"
        if (place, key) not in in_project:
            variables.append(f'{shlex.quote(f"npm_config_{place}:{key}=")}"${name}"')
    return variables


def _credentials(npmrc: Path) -> dict[tuple[str, str], str]:
    found = _CREDENTIAL.findall(read_text(npmrc)) if npmrc.is_file() else []
    return {(place, key): value.strip("\"'") for place, key, value in found}
