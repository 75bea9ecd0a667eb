"""The agents that a capsule may call, with their variables expanded and their URLs checked."""

from dataclasses import dataclass, field
from urllib.parse import urlsplit

from murmur.a2a.access import TOKEN_FORM
from murmur.manifest.capabilities import PEERS_KEY
from murmur.manifest.capsule import Capsule
from murmur.network.hosts import normalize_host


@dataclass(frozen=True)
class Peer:
    """The address of another A2A agent, and the bearer token to call it with."""

    url: str  # an http or https URL, or host:port
    token: str | None = field(default=None, repr=False)


def full_url(text: str) -> str:
    """Returns a peer's address as a URL, with `http://` if it has no scheme.

    Raises ValueError, whose text completes a sentence about the URL.
    """
    url = text if "://" in text else f"http://{text}"
    try:
        parts = urlsplit(url)
        normalize_host(parts.hostname or "")
        well_formed = parts.scheme in ("http", "https") and parts.port != 0 and url.isprintable() and " " not in url
    except ValueError:
        well_formed = False
    if not well_formed:
        raise ValueError("is not host:port, or an http or https URL")
    if parts.username or parts.password:
        raise ValueError("holds credentials")
    return url


def declared_peers(capsule: Capsule) -> dict[str, Peer]:
    """Returns the peers in a capsule's manifest, by name. Raises MurError for a bad URL or token."""
    peers = {}
    for name, declared in capsule.manifest.capabilities.network.peers.items():
        key = (*PEERS_KEY, name)
        url, token = capsule.expand(key, declared.url), capsule.expand((*key, "token"), declared.token or "")
        try:
            full_url(url)
        except ValueError as error:
            hint = "write localhost:52222, or {url: https://agent.example.com, token: …}"
            raise capsule.error("E-MAN-003", key, str(error), hint) from None
        if not TOKEN_FORM.fullmatch(token):
            problem = "holds a space or a character that is not ASCII"
            raise capsule.error("E-MAN-003", (*key, "token"), problem, "copy it again")
        peers[name] = Peer(url, token or None)
    return peers
