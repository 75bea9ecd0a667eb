"""Writes the files on stdin below a folder. Each is a line of JSON, `[path, size, executable]`, and then its bytes."""

import json
import os
import sys


def main(folder: str) -> None:
    source = sys.stdin.buffer
    for header in iter(source.readline, b""):
        name, size, executable = json.loads(header)
        path = os.path.join(folder, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(source.read(size))
        os.chmod(path, 0o755 if executable else 0o644)


if __name__ == "__main__":
    main(sys.argv[1])
