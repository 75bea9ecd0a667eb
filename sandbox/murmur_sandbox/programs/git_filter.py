"""Stands in for the user's git filters, whose programs and keys stay on the host.

It knows each filtered file's content and its stored form from a table that the host made, and from the LFS store.
Anything else passes through as it is, and the host filters that when the commits come back.
It speaks git's long-running filter protocol: see gitattributes(5).
"""

from __future__ import annotations

import hashlib
import io
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from typing import IO

MAX_PACKET_BYTES = 65516
MAX_POINTER_BYTES = 1024
IN_MEMORY_BYTES = 16 << 20

_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n"
_UNREADABLE = (b"\0GITCRYPT\0", b"version https://git-lfs")


def read_packets() -> Iterator[bytes]:
    """Yields the packets up to the next flush."""
    while size := int(sys.stdin.buffer.read(4) or b"0", 16):
        yield sys.stdin.buffer.read(size - 4)


def write_packet(data: bytes) -> None:
    sys.stdout.buffer.write(b"%04x%s" % (len(data) + 4, data))


def write_lines(*lines: bytes) -> None:
    """Writes a packet for each line, and then a flush."""
    for line in lines:
        write_packet(line + b"\n")
    sys.stdout.buffer.write(b"0000")
    sys.stdout.buffer.flush()


def convert(folder: str, name: str, command: str, path: bytes, content: IO[bytes], digest: str) -> IO[bytes]:
    """The other form of `content`, which has been read to its end. If that is not known, it is `content` itself."""
    size = content.tell()
    content.seek(0)
    start = content.read(MAX_POINTER_BYTES)
    content.seek(0)
    known = [f"table/{command}/{digest}-{hashlib.sha256(path).hexdigest()}", f"table/{command}/{digest}"]
    if name == "lfs" and command == "clean" and size and os.path.exists(f"{folder}/{lfs_object(digest)}"):
        return io.BytesIO(_POINTER % (digest.encode(), size))
    if name == "lfs" and command == "smudge" and (oid := re.match(rb"version \S+\noid sha256:(\w{64})\n", start)):
        known.append(lfs_object(oid[1].decode()))
    for each in known:
        if os.path.exists(f"{folder}/{each}"):
            return open(f"{folder}/{each}", "rb")
    if command == "smudge" and start.startswith(_UNREADABLE):
        print(f"mur: this version of {os.fsdecode(path)} cannot be read here. Do not edit it.", file=sys.stderr)
    return content


def lfs_object(oid: str) -> str:
    return f"lfs/{oid[:2]}/{oid[2:4]}/{oid}"


def main(folder: str, name: str) -> None:
    list(read_packets())
    write_lines(b"git-filter-server", b"version=2")
    list(read_packets())
    write_lines(b"capability=clean", b"capability=smudge")
    while request := dict(packet[:-1].split(b"=", 1) for packet in read_packets()):
        with tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES) as content:
            digest = hashlib.sha256()
            for packet in read_packets():
                content.write(packet)
                digest.update(packet)
            command, path = request[b"command"].decode(), request[b"pathname"]
            with convert(folder, name, command, path, content, digest.hexdigest()) as result:
                write_lines(b"status=success")
                while data := result.read(MAX_PACKET_BYTES):
                    write_packet(data)
        write_lines()
        write_lines()  # the status stays as it was


if __name__ == "__main__":
    main(*sys.argv[1:])
