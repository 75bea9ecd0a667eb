"""Carries files into and out of a sandbox that shares no disk with the host. It runs as a command.

Each file is a line of JSON, `[name, size]`, and then its bytes.
"""

import contextlib
import json
import os
import sys


def put() -> None:
    for line in iter(sys.stdin.buffer.readline, b""):
        path, size = json.loads(line)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        with open(path, "xb") as file:
            file.write(sys.stdin.buffer.read(size))


def get(folder: str, room: int) -> None:
    """Regular files only. The size of one that does not fit is sent as -1."""
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in sorted(names)):
            if os.path.isfile(path) and not os.path.islink(path) and os.access(path, os.R_OK):
                with open(path, "rb") as file:
                    data = file.read(room + 1)
                fits = len(data) <= room
                room -= len(data) * fits
                header = json.dumps([os.path.relpath(path, folder), len(data) if fits else -1])
                sys.stdout.buffer.write(header.encode() + b"\n" + data * fits)


if __name__ == "__main__":
    if sys.argv[1] == "put":
        put()
    else:
        get(sys.argv[2], int(sys.argv[3]))
