"""Pulls, builds or imports an image that the daemon lacks. These calls block."""

import io
import tarfile
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from docker.utils import parse_repository_tag
from docker.utils.build import create_archive

from murmur.engines import host_image
from murmur.engines.contract import Build
from murmur.engines.docker.builds import BuiltImage
from murmur.engines.docker.daemon import Daemon
from murmur.engines.docker.errors import CONNECTION_ERRORS, DOCKER_ERRORS, connection_lost, explain
from murmur.errors import MurError, Notice, Notify
from murmur.text import read_text


def pull(daemon: Daemon, name: str, hint: str, notify: Notify) -> None:
    """Pulls an image, and reports its progress."""
    notify(Notice("note", f"pulling {name}"))
    repository, tag = parse_repository_tag(name)
    with _as_mur_errors(f"get the image {name}", hint):
        for step in daemon.api.pull(repository, tag or "latest", stream=True, decode=True):
            if "error" in step:
                raise OSError(step["error"])
            if not step.get("progressDetail"):
                notify(Notice("progress", f"{step.get('id', name)}: {step.get('status')}"))


def build(daemon: Daemon, plan: Build, tag: str, hint: str, notify: Notify) -> None:
    """Builds and tags an image, reports its progress, and records it for `mur prune`."""
    notify(Notice("note", f"building {tag} from {plan.dockerfile}; later runs reuse it"))
    dockerfile = [(plan.dockerfile.name, read_text(plan.dockerfile))]
    with _as_mur_errors(f"build {plan.dockerfile}", hint) as last_lines, tempfile.TemporaryFile() as context:
        create_archive(str(plan.dockerfile.parent), list(plan.files), context, extra_files=dockerfile)
        for step in daemon.api.build(
            fileobj=context,
            custom_context=True,
            dockerfile=plan.dockerfile.name,
            buildargs=dict(plan.arguments),
            tag=tag,
            rm=True,
            forcerm=True,
            decode=True,
        ):
            if "error" in step:
                raise OSError(step["error"])
            for line in filter(str.strip, step.get("stream", "").splitlines()):
                last_lines.append(line)
                notify(Notice("progress", line))
        BuiltImage(tag, str(daemon.client.images.get(tag).id), plan.dockerfile).save()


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
def _as_mur_errors(action: str, hint: str | None) -> Iterator[deque[str]]:
    """Turns a Docker failure into a MurError. Yields a buffer for the last lines of output, which the error shows."""
    last_lines: deque[str] = deque(maxlen=8)
    try:
        yield last_lines
    except CONNECTION_ERRORS as error:
        raise connection_lost(explain(error)) from None
    except DOCKER_ERRORS as error:
        lines = "".join(f"\n  | {line}" for line in last_lines)
        raise MurError("E-ENG-002", f"cannot {action}: {explain(error)}{lines}", hint) from None
