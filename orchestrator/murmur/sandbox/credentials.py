"""A capsule's secrets: those that only the host uses, and those that `sandbox.secrets` gives to commands."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache

from murmur.errors import MurError, Notice
from murmur.manifest.capabilities import PEERS_KEY
from murmur.manifest.capsule import MAX_EXPANDED_BYTES, Capsule, MissingVariableError
from murmur.manifest.env_file import read_env_file
from murmur.manifest.model import api_key
from murmur.manifest.providers import environment_keys
from murmur.manifest.variables import ENV_FILE, TOKEN_VARIABLE, references
from murmur.network.entries import Destination
from murmur.network.host_secrets import HostSecret, is_private
from murmur.secrets import SHORTEST_DECLARED, Secrets, url_credentials

_KEY = ("sandbox", "secrets")
_CREDENTIAL_NAME = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?(_|\d*$)|(^|_)(PASS|PAT|AUTH|JWT|DSN|WEBHOOK)(_|$)",
    re.IGNORECASE,
)
_PLAIN_WORD = re.compile(r"[a-z]{,12}")  # a local database's password may be `postgres`, which is also a command
_SETTING = re.compile(r".{,15}|\w+://.*")  # with no telling name, these are seldom secret and often typed


def capsule_secrets(capsule: Capsule) -> Secrets:
    """All the secrets of a capsule that this environment has. A session that uses none must still keep them out."""
    sandbox = capsule.manifest.sandbox
    for_build = references(sandbox.dockerfile.secrets) if sandbox.dockerfile else ()
    declared = [*_values(capsule, sandbox.secrets), *filter(None, map(capsule.variables.get, for_build))]
    return Secrets(_own_secrets(capsule), declared, _other_credentials(capsule))


def host_only_secrets(capsule: Capsule) -> Secrets:
    """The secrets that no container may hold: the model's key, A2A tokens, and those that have `hosts`."""
    kept = [name for name, secret in capsule.manifest.sandbox.secrets.items() if secret.hosts]
    return Secrets([*_own_secrets(capsule), *_values(capsule, kept)])


def service_secrets(capsule: Capsule) -> Secrets:
    """What to mask in a service's log: the capsule's secrets, and the credentials that its services are given.

    Those are no secrets of the whole session, since commands need them to log in. Raises MissingVariableError.
    """
    given = [*_values(capsule, capsule.manifest.sandbox.secrets)]
    for name, service in capsule.manifest.sandbox.services.items():
        env = {each: capsule.expand(("sandbox", "services", name), text) for each, text in service.env.items()}
        used = {each: capsule.variables.get(each, "") for each in references([service.env, service.command])}
        given += [*likely_credentials(env), *likely_credentials(used, any_long_value=True)]
    return Secrets(_own_secrets(capsule), given)


def host_secrets(capsule: Capsule) -> list[HostSecret]:
    """The secrets that have `hosts`, each with a new placeholder. Raises MurError."""
    made = []
    for name, secret in capsule.manifest.sandbox.secrets.items():
        if secret.hosts and (value := _value(capsule, name)):
            if not (value.isascii() and value.isprintable()):
                problem = "has `hosts`, but its value is not one line of ASCII, so it cannot stand in a header"
                raise capsule.error("E-MAN-003", (*_KEY, name), problem)
            made.append(HostSecret(name, value, secret.host_entries, capsule.policy.pins))
    return made


def secret_variables(capsule: Capsule, kept: Iterable[HostSecret], *, for_agent: bool) -> dict[str, str]:
    """The variables of `sandbox.secrets`: all for set-up, or those for the agent. Raises MissingVariableError.

    Those that are `kept` on the host hold their placeholders.
    """
    declared = capsule.manifest.sandbox.secrets.items()
    given = {name: "" if each.hosts else _value(capsule, name) for name, each in declared}
    given |= {each.name: each.placeholder for each in kept}
    return {name: given[name] for name, each in declared if each.agent or each.hosts or not for_agent}


def secret_warnings(capsule: Capsule) -> Iterator[Notice]:
    """Warns of each declared secret that is unsafe or useless. Raises MissingVariableError."""
    sandbox = capsule.manifest.sandbox
    own = Secrets(_own_secrets(capsule))
    for name, secret in sandbox.secrets.items():
        key, value = (*_KEY, name), _value(capsule, name)
        if 0 < len(value) < SHORTEST_DECLARED:
            yield capsule.warning(key, f"is under {SHORTEST_DECLARED} characters, so it is not masked")
        if secret.hosts:
            yield from _host_warnings(capsule, name)
            continue
        if own.found_in_text(value):
            yield capsule.warning(key, "puts the model's key, or an A2A token, in the sandbox")
        if not secret.agent and not sandbox.setup.run:
            yield capsule.warning(key, "reaches nothing", "add `hosts`, sandbox.setup.run, or `agent: true`")


def _host_warnings(capsule: Capsule, name: str) -> Iterator[Notice]:
    policy = capsule.setup_policy
    for index, host in enumerate(capsule.manifest.sandbox.secrets[name].host_entries):
        key = (*_KEY, name, "hosts", index)
        entries = [each for each in policy.entries if each.matches_host(host.host) or host.matches_host(each.host)]
        if not entries and not host.wildcard:
            yield capsule.warning(key, f"{host.text} is not allowed", "add it to capabilities.network.allow as well")
        elif entries and not any(
            is_private(Destination(each.host, None, each.scheme or "https"), policy.pins) for each in entries
        ):
            yield capsule.warning(key, f"{host.text} is allowed only as plain HTTP, over which no secret is sent")


def likely_credentials(variables: Mapping[str, str], *, any_long_value: bool = False) -> Iterator[str]:
    """The values of the variables whose names suggest a credential, and the passwords in the URLs of any."""
    for name, value in variables.items():
        is_likely = _is_credential_name(name) or (any_long_value and not _SETTING.fullmatch(value))
        if (is_likely or "@" in value) and len(value) <= MAX_EXPANDED_BYTES:
            found = [*([value.strip()] if is_likely and not _is_existing_path(value) else []), *url_credentials(value)]
            yield from (each for each in found if not _PLAIN_WORD.fullmatch(each))


@lru_cache(maxsize=1024)
def _is_credential_name(name: str) -> bool:
    """Each command's record asks this of each of its variables."""
    return bool(_CREDENTIAL_NAME.search(name))


def _value(capsule: Capsule, name: str) -> str:
    return capsule.expand((*_KEY, name), capsule.manifest.sandbox.secrets[name].value)


def _values(capsule: Capsule, names: Iterable[str]) -> Iterator[str]:
    """The values that this environment has for some of `sandbox.secrets`."""
    for name in names:
        with suppress(MissingVariableError):
            yield _value(capsule, name)


def _other_credentials(capsule: Capsule) -> Iterator[str]:
    """The user's credentials that the manifest does not name, from the environment and from `.env`."""
    from_file = {name: value for name, value in capsule.variables.items() if os.environ.get(name) != value}
    if not capsule.document.text:  # there is no manifest, so nothing has read it
        with suppress(MurError):
            from_file = read_env_file(capsule.folder / ENV_FILE, lambda _: None, is_needed=False)
    yield from likely_credentials(os.environ)
    yield from likely_credentials(from_file, any_long_value=True)


def _is_existing_path(value: str) -> bool:
    return value.startswith(("/", "~/", "./", "../")) and os.path.exists(os.path.expanduser(value))


def _own_secrets(capsule: Capsule) -> Iterator[str | None]:
    yield os.environ.get(TOKEN_VARIABLE, "").strip()
    with suppress(MissingVariableError):
        yield api_key(capsule)
    if capsule.manifest.external_agent:
        yield from environment_keys(capsule)
    for peer in capsule.manifest.capabilities.network.peers.values():
        with suppress(MissingVariableError):
            yield capsule.expand(PEERS_KEY, peer.token or "")
