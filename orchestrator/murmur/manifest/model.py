"""The model that a capsule calls, with its variables expanded and its endpoint checked."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from murmur.manifest.capsule import Capsule
from murmur.manifest.document import Key
from murmur.network.hosts import is_loopback, normalize_host

# With one of these replaced, the trace would describe a request that was never sent.
_DRIVERS_OWN_FIELDS = {
    "input": "remove it",
    "instructions": "use inference.system_prompt",
    "messages": "remove it",
    "model": "use inference.model",
    "stream": "remove it",
    "system": "use inference.system_prompt",
    "tools": "use capabilities.shell.allow, or artifacts",
}


@dataclass(frozen=True)
class ModelSettings:
    """What a driver needs to call a model over HTTP, with every variable expanded."""

    endpoint: str
    model: str
    api_key: str | None = field(default=None, repr=False)
    max_tokens: int = 8192
    config: dict[str, Any] = field(default_factory=dict)  # laid over each request's body


def driver_config(capsule: Capsule) -> dict[str, Any]:
    """The `config` of the driver's artifact entry, with `inference.driver.config` over it."""
    return {str(key[-1]): value for key, value in _config_entries(capsule)}


def _config_entries(capsule: Capsule) -> Iterator[tuple[Key, Any]]:
    inference = capsule.manifest.inference
    if not inference or not inference.choice:
        return
    if found := capsule.manifest.find_artifact(inference.choice.artifact):
        place, artifact = found
        for name, value in (artifact.config or {}).items():
            yield (*place, "config", name), value
    for name, value in inference.choice.config.items():
        yield ("inference", "driver" if inference.driver else "provider", "config", name), value


def _request_fields(capsule: Capsule) -> dict[str, Any]:
    for key, _ in _config_entries(capsule):
        if hint := _DRIVERS_OWN_FIELDS.get(str(key[-1])):
            raise capsule.error("E-MAN-003", key, "is set by the driver", hint)
    return driver_config(capsule)


def model_settings(capsule: Capsule) -> ModelSettings | None:
    """Resolves and checks a capsule's model settings. None for a capsule that calls no model over HTTP."""
    inference, endpoint = capsule.manifest.inference, capsule.manifest.model_setting("endpoint")
    if not inference or not endpoint or not inference.model or inference.is_scripted:
        return None
    return ModelSettings(
        endpoint=checked_endpoint(capsule, *endpoint, allow_http=inference.allow_http),
        model=capsule.expand(("inference", "model"), inference.model),
        api_key=api_key(capsule),
        max_tokens=inference.max_tokens,
        config=_request_fields(capsule),
    )


def api_key(capsule: Capsule) -> str | None:
    """The model's key, expanded and checked, or None if the manifest gives none."""
    setting = capsule.manifest.model_setting("api_key")
    if not setting:
        return None
    key = capsule.expand(*setting)
    if re.fullmatch(r"\$[A-Z_][A-Z0-9_]*", key):
        raise capsule.error("E-MAN-003", setting[0], "a variable needs braces", f"write ${{{key[1:]}}}")
    if not is_key(key):
        problem = "the key holds a space or a character that is not ASCII"
        raise capsule.error("E-MAN-003", setting[0], problem, "copy it again")
    return key or None


def checked_endpoint(capsule: Capsule, key: Key, text: str, *, allow_http: bool) -> str:
    """The URL that `key` gives, expanded. Raises MurError unless a key can safely be sent there."""
    endpoint = capsule.expand(key, text)
    if not is_web_url(endpoint):
        raise capsule.error("E-MAN-003", key, "is not an http or https URL", "write https://api.example.com")
    url = urlsplit(endpoint)
    host = normalize_host(url.hostname or "")
    if url.username or url.password:
        raise capsule.error("E-MAN-003", key, "holds credentials", "put the key in inference.api_key")
    if url.scheme == "http" and not is_loopback(host) and not allow_http:
        hint = "use https, or add `inference.allow_http: true` for a server on a network that you trust"
        raise capsule.error("E-MAN-003", key, f"would send prompts and the key to {host} unencrypted", hint)
    return endpoint


def is_key(text: str) -> bool:
    return bool(re.fullmatch(r"[!-~]*", text))


def is_web_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        normalize_host(url.hostname or "")
        return url.scheme in ("http", "https") and url.port != 0 and text.isprintable() and not re.search(r"\s", text)
    except ValueError:
        return False
