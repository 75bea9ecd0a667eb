"""A port for each member, and a token for each edge."""

import secrets
import socket
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

from murmur.a2a.listener import address_of, open_port
from murmur.a2a.peers import Peer
from murmur.rig.schema import Member
from murmur.tasks.task import OWNER

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class MemberEndpoint:
    """One member's place in a rig's network: its port, the tokens that it accepts, and the peers that it may call."""

    port: socket.socket
    address: str
    tokens: dict[str, str] = field(repr=False)  # that it accepts, by caller
    peers: dict[str, Peer]


def new_token() -> str:
    return secrets.token_hex(16)


def assign_endpoints(
    members: Mapping[str, Member], dead: set[str], owner_token: str, stack: ExitStack
) -> dict[str, MemberEndpoint]:
    """Binds a port for each member, and makes a token for each edge. `stack` closes the ports.

    Every port is bound before any member starts, so members may start in any order.
    """
    endpoints = {}
    for name in members:
        port = stack.enter_context(socket.socket() if name in dead else open_port(LOOPBACK, 0))
        if name in dead:
            port.bind((LOOPBACK, 0))  # it refuses connections, and no other program can take its place
        endpoints[name] = MemberEndpoint(port, address_of(port), {OWNER: owner_token}, {})
    for name, member in members.items():
        for callee in member.calls:
            token = endpoints[callee].tokens[name] = new_token()
            endpoints[name].peers[callee] = Peer(endpoints[callee].address, token)
    return endpoints
