"""A capsule's secrets: those that only the host uses, and those that `sandbox.secrets` gives to commands."""

import os
from collections.abc import Iterator
from contextlib import suppress

from murmur.errors import Notice
from murmur.manifest.capabilities import PEERS_KEY
from murmur.manifest.capsule import Capsule, MissingVariableError
from murmur.manifest.model import api_key
from murmur.manifest.variables import TOKEN_VARIABLE
from murmur.secrets import SHORTEST_DECLARED, Secrets

_KEY = ("sandbox", "secrets")


def capsule_secrets(capsule: Capsule) -> Secrets:
    """All the secrets of a capsule that this environment has. A session that uses none must still keep them out."""
    declared = []
    for name in capsule.manifest.sandbox.secrets:
        with suppress(MissingVariableError):
            declared.append(_value(capsule, name))
    return Secrets(_host_secrets(capsule), declared)


def secret_variables(capsule: Capsule, *, for_agent: bool) -> dict[str, str]:
    """The variables of `sandbox.secrets`: all for set-up, or those for the agent. Raises MissingVariableError."""
    declared = capsule.manifest.sandbox.secrets
    return {name: _value(capsule, name) for name, secret in declared.items() if secret.agent or not for_agent}


def secret_warnings(capsule: Capsule) -> Iterator[Notice]:
    """Warns of each declared secret that is unsafe or useless. Raises MissingVariableError."""
    sandbox = capsule.manifest.sandbox
    host_secrets = Secrets(_host_secrets(capsule))
    for name, value in secret_variables(capsule, for_agent=False).items():
        if 0 < len(value) < SHORTEST_DECLARED:
            yield capsule.warning((*_KEY, name), f"is under {SHORTEST_DECLARED} characters, so it is not masked")
        if host_secrets.found_in_text(value):
            yield capsule.warning((*_KEY, name), "puts the model's key, or an A2A token, in the sandbox")
        if not sandbox.secrets[name].agent and not sandbox.setup.run:
            yield capsule.warning((*_KEY, name), "reaches nothing", "add sandbox.setup.run, or `agent: true`")


def _value(capsule: Capsule, name: str) -> str:
    return capsule.expand((*_KEY, name), capsule.manifest.sandbox.secrets[name].value)


def _host_secrets(capsule: Capsule) -> Iterator[str | None]:
    yield os.environ.get(TOKEN_VARIABLE, "").strip()
    with suppress(MissingVariableError):
        yield api_key(capsule)
    for peer in capsule.manifest.capabilities.network.peers.values():
        with suppress(MissingVariableError):
            yield capsule.expand(PEERS_KEY, peer.token or "")
