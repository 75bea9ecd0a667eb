"""Translates a spec's mounts into Docker's settings."""

import csv
import hashlib
import io
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from murmur.engines.contract import Bind, Blank, Content, Spec, Stored
from murmur.engines.docker.daemon import Daemon
from murmur.engines.docker.mount_table import mount_table
from murmur.errors import MurError, io_error
from murmur.locations import murmur_home

_NO_COPY = ",notmpcopyup"  # without this option, Podman fills a tmpfs with the files that it was to hide
_PODMAN_BLANK = ("ro=true", "tmpfs-mode=755", "tmpfs-size=64k", "notmpcopyup")


def mount_options(daemon: Daemon, spec: Spec, storage: Path | None = None) -> dict[str, Any]:
    """The `HostConfig` fields for the mounts. Raises MurError if one would expose the Docker socket.

    `storage` is where the daemon has the volume of the `Stored` mounts.
    """
    tmpfs = dict.fromkeys(spec.temp_folders, f"rw,exec,nosuid,nodev,mode=1777,size={spec.limits.memory_bytes // 2}")
    binds: dict[str, Bind] = {}
    points = [Path(each.point) for each in mount_table("self")] if daemon.shares_kernel else []
    for mount in spec.mounts:
        match mount:
            case Blank(target):
                tmpfs[str(target)] = "ro,mode=755,size=64k" + (_NO_COPY if daemon.is_podman else "")
            case Content(target, data):
                binds[str(target)] = Bind(target, _cached_file(data))
            case Stored(target, name, writable):
                assert storage
                binds[str(target)] = Bind(target, storage / name, writable)
            case Bind():
                _refuse_daemon_socket(daemon, mount)
                binds |= {str(bind.target): bind for bind in (*_submounts(mount, points), mount)}
    if daemon.uses_gvisor(spec.runtime):
        _refuse_covered_pipes(binds)
    # Unlike `Binds`, this form takes any path, and fails when a source is missing.
    mounts = [
        {"Type": "bind", "Target": target, "Source": str(bind.source), "ReadOnly": not bind.writable}
        for target, bind in binds.items()
        if target not in tmpfs
    ]
    if daemon.is_podman:
        mounts = [*map(_quoted_for_podman, mounts)]
        for path in [path for path in tmpfs if ":" in path]:  # Podman would take the rest of it for options
            del tmpfs[path]
            mounts.append({"Type": _csv_line("tmpfs", f"target={path}", *_PODMAN_BLANK)})
    return {"Mounts": mounts, "Tmpfs": tmpfs}


def _quoted_for_podman(mount: dict[str, Any]) -> dict[str, Any]:
    """A bind whose paths Podman reads as they are, so that no part of a name can pass for an option.

    Podman joins a mount's fields with commas, unquoted, and parses that as CSV. Only from `Type`, which comes
    first, can a whole field be quoted. A Podman that stops doing so will refuse the type, and start nothing.
    """
    if not re.search(r'[,"\r\n]', mount["Source"] + mount["Target"]):
        return mount
    kind = _csv_line("bind", f"source={mount['Source']}", f"target={mount['Target']}")
    return {"Type": kind, "ReadOnly": mount["ReadOnly"]}


def _csv_line(*fields: str) -> str:
    if any("\r\n" in field for field in fields):  # Go's reader would drop the first, and so name another path
        raise MurError("E-ENG-003", f"Podman cannot mount a path with CR LF in it: {fields[1]!r}", "rename it")
    line = io.StringIO()
    csv.writer(line).writerow(fields)
    return line.getvalue().removesuffix("\r\n")


def _refuse_daemon_socket(daemon: Daemon, bind: Bind) -> None:
    if daemon.socket_path and Path(daemon.socket_path).resolve().is_relative_to(bind.source):
        message = f"{bind.source} holds the Docker socket, which would give the capsule this whole machine"
        raise MurError("E-CAP-002", message, "mount a narrower folder")


def _refuse_covered_pipes(binds: dict[str, Bind]) -> None:
    """Raises MurError for a mount over a named pipe, on which gVisor would hang, or a socket, on which it fails."""
    for bind in binds.values():
        if outer := next((binds[str(folder)] for folder in bind.target.parents if str(folder) in binds), None):
            covered = outer.source / bind.target.relative_to(outer.target)
            if os.path.exists(covered) and (covered.is_fifo() or covered.is_socket()):
                hint = "move it out of the folder, or use another runtime"
                raise MurError("E-ENG-003", f"gVisor cannot hide {covered}, which is a pipe or a socket", hint)


def _submounts(bind: Bind, points: list[Path]) -> Iterator[Bind]:
    """A read-only bind for each mount below a read-only bind. Before Docker 25, those would stay writable."""
    if not bind.writable:
        for point in points:
            if str(point).startswith(f"{bind.source}/") and os.path.exists(point):
                yield Bind(bind.target / point.relative_to(bind.source), point)


def file_cache() -> Path:
    """The folder that holds the files of `Content` mounts, since Docker mounts only what is on disk.

    Each file is named by its content, and dated by its last use.
    """
    return murmur_home() / "cache" / "files"


def _cached_file(data: bytes) -> Path:
    """The path of a file in the cache that holds `data`. It is written if it is missing."""
    path = file_cache() / hashlib.sha256(data).hexdigest()[:32]
    with suppress(OSError):
        os.utime(path)
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            partial = path.with_suffix(f".{os.urandom(4).hex()}")
            partial.write_bytes(data)
            partial.chmod(0o444)
            try:
                os.link(partial, path)  # a rename could replace a file that another launch is mounting
            except FileExistsError:
                pass
            finally:
                partial.unlink()
    except OSError as error:
        raise io_error(error, f"write to {path.parent}") from None
    return path
