"""Removes what is ours and unused. Each source names what may go, so anything else in `~/.murmur` stays."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from docker.errors import NotFound

from murmur.artifacts.store import global_store
from murmur.engines.docker.daemon import Daemon, NoDaemonError
from murmur.engines.docker.errors import DOCKER_ERRORS, explain
from murmur.errors import MurError, Notice, Notify
from murmur.session.registry import abandoned_entries
from murmur.telemetry.stack.state import links_to_lost_traces
from murmur.upkeep.in_docker import docker_leftovers
from murmur.upkeep.leftover import Leftover
from murmur.workspace.snapshots.history import list_orphans, remove_orphans
from murmur.workspace.snapshots.store import store_folder, stored_workdirs
from murmur.workspace.trees import disk_usage
from murmur.workspace.volumes import abandoned_volumes


def prune_leftovers(notify: Notify, *, dry_run: bool) -> Iterator[Leftover | MurError]:
    """Gives each thing once it is gone, and each failure, which stops nothing else."""
    sources: dict[str, Callable[[], Iterator[Leftover | MurError]]] = {
        "containers and images": lambda: _in_docker(notify),
        "volumes": lambda: (Leftover.on_disk("volumes", path) for path in abandoned_volumes()),
        "snapshots": _snapshots,
        "dead sessions": lambda: (Leftover.on_disk("dead session", path) for path in abandoned_entries()),
        "unfinished installs": lambda: (Leftover.on_disk("install", path) for path in global_store().unfinished()),
        "unsent traces": lambda: (Leftover.on_disk("link", path) for path in links_to_lost_traces()),
    }
    for name, source in sources.items():
        try:
            for found in source():  # one at a time: a source holds the lock of what it has just given
                yield from [found] if dry_run or isinstance(found, MurError) else _remove(found)
        except MurError as error:
            yield error
        except DOCKER_ERRORS as error:
            yield MurError("E-IO-003", f"cannot look for {name}: {explain(error)}")


def _remove(leftover: Leftover) -> Iterator[Leftover | MurError]:
    try:
        freed = leftover.remove()
    except MurError as error:
        yield error
    except (FileNotFoundError, NotFound):
        pass  # a launch, or another prune, came first
    except (*DOCKER_ERRORS, RecursionError) as error:
        yield MurError("E-IO-003", f"cannot remove {leftover.name}: {explain(error)}")
    else:
        yield leftover if freed is None else replace(leftover, size=freed)


def _snapshots() -> Iterator[Leftover | MurError]:
    """A workdir's sessions share their contents, so the size of some of them is known only afterwards."""
    for workdir in stored_workdirs():
        try:
            orphans = list_orphans(workdir)
        except MurError as error:
            yield error
            continue
        if orphans:
            size = None if workdir.exists() else disk_usage([store_folder(workdir)])
            name = f"{len(orphans)} deleted session(s) of {workdir}"
            yield Leftover("snapshots", name, size, partial(_remove_snapshots, workdir))


def _remove_snapshots(workdir: Path) -> int:
    before = disk_usage([store_folder(workdir)])
    remove_orphans(workdir)
    return max(0, before - disk_usage([store_folder(workdir)]))


def _in_docker(notify: Notify) -> Iterator[Leftover]:
    try:
        daemon = Daemon.connect()
    except NoDaemonError as error:
        notify(Notice("note", f"{error.message}; containers and images are left as they are"))
        return
    with closing(daemon):
        yield from docker_leftovers(daemon)
