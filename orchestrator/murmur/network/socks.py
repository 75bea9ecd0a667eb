"""The SOCKS5 handshake (RFC 1928), for CONNECT alone: UDP and listening are refused."""

from ipaddress import ip_address

from murmur.network.dialer import Dialer
from murmur.network.entries import UNKNOWN_DESTINATION, Destination
from murmur.network.hosts import normalize_host
from murmur.network.policy import Reason
from murmur.network.streams import Lookahead
from murmur.network.upstream import DeniedError, UnreachableError, Upstream

VERSION = 5
_NO_LOGIN, _NO_METHOD = 0, 0xFF
_CONNECT = 1
_ADDRESS_BYTES = {1: 4, 4: 16}
_NAME = 3
_GRANTED, _NOT_ALLOWED, _UNREACHABLE = 0, 2, 4


async def serve_socks(client: Lookahead, dialer: Dialer) -> Upstream | None:
    """Performs the handshake. Returns the upstream if the client's request was granted."""
    _, count = await client.read_exactly(2)
    method = _NO_LOGIN if _NO_LOGIN in await client.read_exactly(count) else _NO_METHOD
    await client.write(bytes([VERSION, method]))
    if method == _NO_LOGIN:
        try:
            upstream = await dialer.open(await _read_request(client, dialer))
        except (DeniedError, UnreachableError) as refusal:
            await client.write(_reply(_NOT_ALLOWED if isinstance(refusal, DeniedError) else _UNREACHABLE))
        else:
            try:
                await client.write(_reply(_GRANTED))
            except BaseException:
                upstream.close()
                raise
            return upstream
    client.write_eof()
    return None


async def _read_request(client: Lookahead, dialer: Dialer) -> Destination:
    version, command, _, kind = await client.read_exactly(4)
    size = (await client.read_exactly(1))[0] if kind == _NAME else _ADDRESS_BYTES.get(kind, 0)
    address = await client.read_exactly(size)
    port = int.from_bytes(await client.read_exactly(2))
    try:
        host = normalize_host(address.decode() if kind == _NAME else str(ip_address(address)))
    except ValueError:
        raise dialer.deny(UNKNOWN_DESTINATION, Reason.MALFORMED) from None
    if (version, command) != (VERSION, _CONNECT) or not port:
        raise dialer.deny(Destination(host, port or None), Reason.MALFORMED)
    return Destination(host, port)


def _reply(code: int) -> bytes:
    return bytes([VERSION, code, 0, 1]) + bytes(6)  # no address is disclosed
