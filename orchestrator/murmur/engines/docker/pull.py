"""Pulls or imports an image that the daemon lacks. These calls block."""

import io
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager

from docker.utils import parse_repository_tag

from murmur.engines import host_image
from murmur.engines.docker.daemon import Daemon
from murmur.engines.docker.errors import CONNECTION_ERRORS, DOCKER_ERRORS, connection_lost, explain
from murmur.errors import MurError, Notify
from murmur.progress import BYTES, Work, working


def pull(daemon: Daemon, name: str, hint: str, notify: Notify) -> None:
    """Pulls an image, and reports its progress. The total grows, since a layer's size is told only as it begins."""
    repository, tag = parse_repository_tag(name)
    layers: dict[str, tuple[int, int]] = {}  # how many bytes of each are here, and its size
    with working(notify, f"pulling {name}", Work(BYTES), "note") as work, _as_mur_errors(f"get the image {name}", hint):
        for step in daemon.api.pull(repository, tag or "latest", stream=True, decode=True):
            if "error" in step:
                raise OSError(step["error"])
            layer, status, counts = step.get("id", name), step.get("status"), step.get("progressDetail") or {}
            if status == "Downloading" and counts.get("total", 0) > 0:
                layers[layer] = counts.get("current", 0), counts["total"]
            elif status == "Download complete" and layer in layers:
                layers[layer] = layers[layer][1], layers[layer][1]
            work.done, work.total = sum(done for done, _ in layers.values()), sum(size for _, size in layers.values())
            work.detail = f"{layer}: {status}"


def import_empty(daemon: Daemon, name: str) -> None:
    """Creates the empty image for `host`: a root with only the mount points for this machine's programs."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as root:
        for path, target in {"usr": "", **host_image.root_links()}.items():
            entry = tarfile.TarInfo(path)
            entry.type, entry.linkname, entry.mode = tarfile.SYMTYPE if target else tarfile.DIRTYPE, target, 0o755
            root.addfile(entry)
    repository, tag = parse_repository_tag(name)
    with _as_mur_errors("make the image `host`", None):
        daemon.api.import_image_from_data(archive.getvalue(), repository, tag, [f"ENV PATH={host_image.PATH}"])


@contextmanager
def _as_mur_errors(action: str, hint: str | None) -> Iterator[None]:
    try:
        yield
    except CONNECTION_ERRORS as error:
        raise connection_lost(explain(error)) from None
    except DOCKER_ERRORS as error:
        raise MurError("E-ENG-002", f"cannot {action}: {explain(error)}", hint) from None
