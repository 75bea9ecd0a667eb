"""The host's own proxy, for machines that reach the internet only through one."""

import base64
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_network
from urllib.parse import unquote, urlsplit

from murmur.network.entries import DEFAULT_PORTS, Destination
from murmur.network.hosts import as_address, is_loopback, split_authority
from murmur.network.streams import ByteStream, Lookahead, SocketStream
from murmur.network.tls import TlsStream


@dataclass(frozen=True)
class Proxy:
    """An HTTP proxy that the host's environment names. `headers` holds its login, which no sandbox sees."""

    scheme: str
    host: str
    port: int
    headers: list[tuple[bytes, bytes]] = field(repr=False)

    async def connect(self) -> ByteStream:
        stream = await SocketStream.connect(self.host, self.port)
        if self.scheme == "http":
            return stream
        tls = TlsStream(stream, ssl.create_default_context(), self.host)
        try:
            await tls.handshake()
        except BaseException:
            stream.close()
            raise
        return tls

    async def open_tunnel(self, stream: Lookahead, destination: Destination) -> None:
        """Asks the proxy for a CONNECT tunnel on a stream from `connect`. Raises ConnectionError if it refuses."""
        import h11  # many sessions never connect, and need no HTTP parser

        http = h11.Connection(h11.CLIENT)
        target = str(destination).encode()
        request = h11.Request(method="CONNECT", target=target, headers=[(b"Host", target), *self.headers])
        await stream.write(http.send(request) + http.send(h11.EndOfMessage()))
        try:
            while not isinstance(response := http.next_event(), h11.Response):
                if response is h11.NEED_DATA:
                    http.receive_data(await stream.read())
        except h11.ProtocolError:
            raise ConnectionError("this machine's proxy did not answer in HTTP") from None
        if response.status_code // 100 != 2:
            raise ConnectionError(f"this machine's proxy answered {response.status_code}")
        stream.unread(http.trailing_data[0])


def proxy_for(destination: Destination, environment: Mapping[str, str]) -> Proxy | None:
    """The proxy that the environment sets for a destination, or None to connect directly.

    Raises ConnectionError for a proxy that is set but unusable: going round it is not ours to choose.
    """

    def setting(name: str) -> str:
        return (environment.get(name) or environment.get(name.upper(), "")).strip()

    plain = destination.scheme == "http" or destination.port == DEFAULT_PORTS["http"]
    text = setting("http_proxy" if plain else "https_proxy") or setting("all_proxy")
    no_proxy = setting("no_proxy").replace(",", " ").split()
    if not text or is_loopback(destination.host) or any(_matches_no_proxy(each, destination) for each in no_proxy):
        return None
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        port = url.port or DEFAULT_PORTS[url.scheme]
        if url.scheme not in DEFAULT_PORTS or not url.hostname:
            raise ValueError
    except (ValueError, KeyError):
        raise ConnectionError("this machine's proxy setting is not an http or https URL") from None
    login = f"{unquote(url.username or '')}:{unquote(url.password or '')}".encode()
    headers = [(b"Proxy-Authorization", b"Basic " + base64.b64encode(login))] if url.username else []
    return Proxy(url.scheme, url.hostname, port, headers)


def _matches_no_proxy(pattern: str, destination: Destination) -> bool:
    try:
        if "/" in pattern:
            address = as_address(destination.host)
            return address is not None and address in ip_network(pattern, strict=False)
        domain, port = split_authority(pattern.lower())
    except ValueError:
        return False
    in_domain = pattern == "*" or f".{destination.host}".endswith("." + domain.strip("*."))
    return in_domain and port in (None, destination.port)
