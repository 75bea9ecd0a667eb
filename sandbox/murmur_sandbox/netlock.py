"""Closes a Pod's network to all but loopback, with nftables. It runs before the sandbox, with NET_ADMIN.

It speaks netlink itself, so that any image with Python will do. It rejects rather than drops, so that a
program fails at once.
"""

import os
import socket
import struct
import sys

NETLINK_NETFILTER, NFTABLES, INET = 12, 10, 1
BATCH_BEGIN, BATCH_END = 0x10, 0x11
NEW_TABLE, NEW_CHAIN, NEW_RULE = (NFTABLES << 8 | kind for kind in (0, 3, 6))
REQUEST, ACK, CREATE = 0x1, 0x4, 0x400
# Each chain, its hook, and the key of the interface that it tests.
CHAINS = ((b"input\0", 1, 4), (b"output\0", 3, 5))
PROTOCOL, EQUAL, NOT_EQUAL = 16, 0, 1
TABLE = b"murmur\0"


def attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def nested(kind: int, *attributes: bytes) -> bytes:
    return attribute(kind | 0x8000, b"".join(attributes))


def number(kind: int, value: int) -> bytes:
    return attribute(kind, struct.pack("!I", value))


def expression(name: bytes, *attributes: bytes) -> bytes:
    return nested(1, attribute(1, name + b"\0"), nested(2, *attributes))


def test(key: int, operator: int, value: bytes) -> bytes:
    load = expression(b"meta", number(1, 1), number(2, key))
    return load + expression(b"cmp", number(1, 1), number(2, operator), nested(3, attribute(1, value)))


def message(kind: int, flags: int, *attributes: bytes) -> bytes:
    body = struct.pack("!BBH", INET, 0, NFTABLES) + b"".join(attributes)
    return struct.pack("=IHHII", 16 + len(body), kind, REQUEST | flags, 0, 0) + body


def lock() -> None:
    loopback = struct.pack("=I", socket.if_nametoindex("lo"))
    changes = [message(NEW_TABLE, CREATE | ACK, attribute(1, TABLE))]
    for chain, hook, interface in CHAINS:
        place = (attribute(3, chain), nested(4, number(1, hook), number(2, 0)), attribute(7, b"filter\0"))
        changes.append(message(NEW_CHAIN, CREATE | ACK, attribute(1, TABLE), *place))
        outside = test(interface, NOT_EQUAL, loopback)
        # TCP gets a reset: it would take the ICMP error to heart only at its first retry, a second later.
        reset = outside + test(PROTOCOL, EQUAL, bytes([socket.IPPROTO_TCP])) + expression(b"reject", number(1, 1))
        unreachable = outside + expression(b"reject", number(1, 2), attribute(2, b"\1"))
        for rule in (reset, unreachable):
            changes.append(message(NEW_RULE, CREATE | ACK, attribute(1, TABLE), attribute(2, chain), nested(4, rule)))
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_NETFILTER) as kernel:
        kernel.settimeout(10)
        kernel.send(message(BATCH_BEGIN, 0) + b"".join(changes) + message(BATCH_END, 0))
        for _ in changes:
            (error,) = struct.unpack_from("=i", kernel.recv(65536), 16)
            if error:
                raise OSError(-error, os.strerror(-error))


if __name__ == "__main__":
    try:
        lock()
    except OSError as failure:
        sys.exit(f"nftables: {failure}")
