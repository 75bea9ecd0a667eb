"""Carries files into and out of a sandbox that shares no disk with the host. It runs as a command.

Each file is a line of JSON, `[name, size]`, and then its bytes.
"""

import contextlib
import json
import os
import stat
import sys


def put() -> None:
    """Prints the path of each file that it cannot write."""
    for line in iter(sys.stdin.buffer.readline, b""):
        path, size = json.loads(line)
        data = sys.stdin.buffer.read(size)
        try:
            make_folder(os.path.dirname(path))
            if os.path.isdir(path) and not os.path.islink(path):
                move_aside(path)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            with open(path, "xb") as file:
                file.write(data)
        except OSError:
            print(json.dumps(path))


def make_folder(path: str) -> None:
    if not os.path.isdir(path):
        make_folder(os.path.dirname(path))
        if os.path.lexists(path):
            move_aside(path)
        os.mkdir(path)


def move_aside(path: str) -> None:
    """What is in the way may be the capsule's work."""
    os.rename(path, f"{path}.{os.urandom(4).hex()}")


def get(folder: str, room: int) -> None:
    """Regular files only, newest first, so that old ones never crowd out a task's own.

    The size of one that does not fit is sent as -1.
    """
    found = []
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            with contextlib.suppress(OSError):
                if stat.S_ISREG((status := os.lstat(path)).st_mode):
                    found.append((-status.st_ctime_ns, path))
    for _, path in sorted(found):
        try:
            with open(path, "rb") as file:
                data = file.read(room + 1)
        except OSError:  # a process that still runs may have removed it
            continue
        fits = len(data) <= room
        room -= len(data) * fits
        header = json.dumps([os.path.relpath(path, folder), len(data) if fits else -1])
        sys.stdout.buffer.write(header.encode() + b"\n" + data * fits)


if __name__ == "__main__":
    if sys.argv[1] == "put":
        put()
    else:
        get(sys.argv[2], int(sys.argv[3]))
