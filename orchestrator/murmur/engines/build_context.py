"""Which files a Dockerfile reads. Only those are sent to the builder, hashed for the cache, and protected."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from murmur.engines.contract import Build
from murmur.errors import io_error
from murmur.text import read_text

IGNORE_FILE = ".dockerignore"

_COPY = re.compile(r"^\s*(?:COPY|ADD)\s+((?:--\S+\s+)*)(.*)", re.IGNORECASE | re.MULTILINE)


def copied_paths(dockerfile: Path) -> list[Path]:
    """The files and folders that a Dockerfile's COPY and ADD lines name."""
    folder = dockerfile.parent
    text = read_text(dockerfile, hint="sandbox.dockerfile is a path from the manifest's folder")
    found: set[Path] = set()
    for source in _sources(text):
        pattern = os.path.normpath("/" + source).lstrip("/")
        found.update([folder] if not pattern or "$" in pattern else folder.glob(re.sub(r"\*+", "*", pattern)))
    return sorted(found)


def _sources(text: str) -> Iterator[str]:
    text = re.sub(r"\\[ \t]*\n", " ", re.sub(r"(?m)^\s*#.*\n", "", text))
    for flags, arguments in _COPY.findall(text):
        try:
            words = [str(word) for word in json.loads(arguments)]
        except (ValueError, TypeError):
            words = [word.strip("\"'") for word in arguments.split()]
        if "--from" not in flags:
            yield from (word for word in words[:-1] if "://" not in word)


def plan_build(dockerfile: Path, withheld: Iterable[Path]) -> Build:
    """Lists the files to send for a Dockerfile's build. Those under `withheld` are left out, whatever it copies."""
    from docker.utils.build import exclude_paths  # here, so that a run on another engine never loads docker-py

    folder, sources, private = dockerfile.parent, copied_paths(dockerfile), set(withheld)
    ignore = folder / IGNORE_FILE
    lines = read_text(ignore).splitlines() if ignore.is_file() else []
    patterns = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    if folder not in sources:
        patterns = ["*", *(f"!{source.relative_to(folder)}" for source in sources), *patterns]
    paths = (folder / name for name in exclude_paths(str(folder), patterns, dockerfile.name))
    kept = [
        path for path in paths if any(map(path.is_relative_to, sources)) and private.isdisjoint((path, *path.parents))
    ]
    return Build(dockerfile, tuple(sorted(str(path.relative_to(folder)) for path in kept)))


def content_hash(build: Build) -> str:
    """A short hash of a build's Dockerfile, files and arguments, which serves as the image's tag."""
    digest = hashlib.sha256(repr(build.arguments).encode())
    for name in (build.dockerfile.name, *build.files):
        path = build.dockerfile.parent / name
        try:
            digest.update(repr((name, path.lstat().st_mode, path.is_symlink() and os.readlink(path))).encode())
            if path == build.dockerfile or (path.is_file() and not path.is_symlink()):
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise io_error(error, f"read {path}") from None
    return digest.hexdigest()[:16]
