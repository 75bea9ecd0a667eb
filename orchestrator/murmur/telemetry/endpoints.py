"""Where spans go: the manifest's endpoint, or else that of the standard `OTEL_*` variables."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from murmur.errors import Notice, Notify
from murmur.manifest.capsule import Capsule
from murmur.network.entries import DEFAULT_PORTS
from murmur.network.hosts import is_loopback, normalize_host

TRACES_PATH = "/v1/traces"
URL_HINT = "write a URL such as http://localhost:4318"

_KEY = ("observability", "otel_endpoint")


@dataclass(frozen=True)
class Endpoint:
    """The URL of a collector, or of Tempo. `str()` leaves out its password and query, since either may be a key."""

    url: str = field(repr=False)
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Endpoint":
        """Parses an http or https URL. Raises ValueError for anything else."""
        url = urlsplit(text)
        if url.scheme not in ("http", "https") or url.port == 0 or re.search(r"\s", text) or not text.isprintable():
            raise ValueError
        return cls(text, normalize_host(url.hostname or ""), url.port or DEFAULT_PORTS[url.scheme])

    @property
    def is_local(self) -> bool:
        return is_loopback(self.host)

    def at(self, path: str) -> "Endpoint":
        """Returns this endpoint with `path` appended, unless it ends in that already."""
        url = urlsplit(self.url)
        return Endpoint.parse(url._replace(path=url.path.rstrip("/").removesuffix(path) + path).geturl())

    def __str__(self) -> str:
        url = urlsplit(self.url)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def is_export_disabled() -> bool:
    return _variable("SDK_DISABLED").lower() == "true" or _variable("TRACES_EXPORTER").lower() == "none"


def sets_endpoint(capsule: Capsule) -> bool:
    """Whether the manifest sets `otel_endpoint`.

    A blank one counts: it turns export off, whatever the environment says.
    """
    return _KEY[-1] in capsule.manifest.observability.model_fields_set


def manifest_endpoint(capsule: Capsule) -> Endpoint | None:
    """Returns the manifest's endpoint for spans, if it has one. Raises MurError if that is not a URL."""
    text = capsule.expand(_KEY, capsule.manifest.observability.otel_endpoint)
    try:
        return Endpoint.parse(text).at(TRACES_PATH) if text else None
    except ValueError:
        raise capsule.error("E-MAN-003", _KEY, "is not an http or https URL", URL_HINT) from None


def environment_endpoint(notify: Notify) -> Endpoint | None:
    """Returns the endpoint that the `OTEL_*` variables name, if any.

    They may be meant for another program, so a value that we cannot use is only a warning.
    """
    whole, base = _variable("EXPORTER_OTLP_TRACES_ENDPOINT"), _variable("EXPORTER_OTLP_ENDPOINT")
    if not whole and not base:
        return None
    name = f"OTEL_EXPORTER_OTLP_{'TRACES_' if whole else ''}ENDPOINT"
    if (_variable("EXPORTER_OTLP_TRACES_PROTOCOL") or _variable("EXPORTER_OTLP_PROTOCOL")) == "grpc":
        hint = "give the collector's HTTP port, and set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"
        notify(Notice("warning", f"{name} is ignored: it is for gRPC, and mur sends spans over HTTP", hint))
        return None
    try:
        return Endpoint.parse(whole) if whole else Endpoint.parse(base).at(TRACES_PATH)
    except ValueError:
        notify(Notice("warning", f"{name} is ignored: it is not an http or https URL", URL_HINT))
        return None


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip()
