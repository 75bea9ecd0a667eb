"""Finds, pulls or builds the image of a sandbox. These calls block."""

import hashlib
import io
import os
import tarfile
import tempfile
from collections import deque

from docker.errors import ImageNotFound
from docker.utils import parse_repository_tag
from docker.utils.build import create_archive

from murmur.engines import host_image
from murmur.engines.build_context import content_hash
from murmur.engines.contract import HOST_IMAGE, Build
from murmur.engines.docker import builds
from murmur.engines.docker.daemon import CONNECTION_ERRORS, DOCKER_ERRORS, Daemon, connection_lost, explain
from murmur.errors import MurError, Notice, Notify
from murmur.locations import shipped
from murmur.text import read_text


class Images:
    def __init__(self, daemon: Daemon, notify: Notify) -> None:
        self._client = daemon.client
        self._api = daemon.api
        self._notify = notify

    def prepare(self, image: str | Build | None) -> str:
        image = _chosen(image)
        try:
            if image is None:
                hint = "on Linux, `sandbox.image: host` uses this machine's own tools, and needs no download"
                return self._build(default_build(), default_name(), hint)
            if isinstance(image, Build):
                hint = "fix the Dockerfile; BuildKit's own syntax is not supported"
                return self._build(image, image_name(image), hint)
            if image == HOST_IMAGE:
                self._import_empty()
            elif not self.exists(image):
                self._pull(image)
        except CONNECTION_ERRORS as error:
            raise connection_lost(explain(error)) from None
        except DOCKER_ERRORS as error:
            hint = "check sandbox.image or MURMUR_IMAGE; a private image needs `docker login`"
            name = image if isinstance(image, str) else "of the sandbox"
            raise MurError("E-ENG-002", f"cannot get the image {name}: {explain(error)}", hint) from None
        return image

    def exists(self, name: str) -> bool:
        try:
            self._client.images.get(name)
        except ImageNotFound:
            return False
        return True

    def _pull(self, name: str) -> None:
        self._notify(Notice("note", f"pulling {name}"))
        repository, tag = parse_repository_tag(name)
        for step in self._api.pull(repository, tag or "latest", stream=True, decode=True):
            if "error" in step:
                raise OSError(step["error"])
            if not step.get("progressDetail"):
                self._notify(Notice("progress", f"{step.get('id', name)}: {step.get('status')}"))

    def _build(self, build: Build, tag: str, hint: str) -> str:
        if self.exists(tag):
            builds.note_use(tag, build.dockerfile)
            return tag
        self._notify(Notice("note", f"building {tag} from {build.dockerfile}; later runs reuse it"))
        dockerfile = [(build.dockerfile.name, read_text(build.dockerfile))]
        last_lines: deque[str] = deque(maxlen=8)
        try:
            with tempfile.TemporaryFile() as context:
                create_archive(str(build.dockerfile.parent), list(build.files), context, extra_files=dockerfile)
                for step in self._api.build(
                    fileobj=context,
                    custom_context=True,
                    dockerfile=build.dockerfile.name,
                    buildargs=dict(build.arguments),
                    tag=tag,
                    rm=True,
                    forcerm=True,
                    decode=True,
                ):
                    if "error" in step:
                        raise OSError(step["error"])
                    for line in filter(str.strip, step.get("stream", "").splitlines()):
                        last_lines.append(line)
                        self._notify(Notice("progress", line))
        except CONNECTION_ERRORS:
            raise  # the Dockerfile is not to blame
        except DOCKER_ERRORS as error:
            lines = "".join(f"\n  | {line}" for line in last_lines)
            raise MurError("E-ENG-002", f"cannot build {build.dockerfile}: {explain(error)}{lines}", hint) from None
        builds.Built(tag, str(self._client.images.get(tag).id), build.dockerfile).save()
        return tag

    def _import_empty(self) -> None:
        host_image.check_host()
        if self.exists(empty_image()):
            return
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as root:
            for name, target in {"usr": "", **host_image.root_links()}.items():
                entry = tarfile.TarInfo(name)
                entry.type, entry.linkname, entry.mode = (
                    tarfile.SYMTYPE if target else tarfile.DIRTYPE,
                    target,
                    0o755,
                )
                root.addfile(entry)
        repository, tag = parse_repository_tag(empty_image())
        self._api.import_image_from_data(archive.getvalue(), repository, tag, [f"ENV PATH={host_image.PATH}"])


def image_name(image: str | Build | None) -> str:
    """What `prepare` would return."""
    chosen = _chosen(image)
    if isinstance(chosen, Build):
        return f"murmur-capsule:{content_hash(chosen)}"
    return chosen or default_name()


def _chosen(image: str | Build | None) -> str | Build | None:
    return image or os.environ.get("MURMUR_IMAGE") or None


def default_name() -> str:
    return f"murmur-sandbox:{content_hash(default_build())}"


def default_build() -> Build:
    base = os.environ.get("MURMUR_BASE_IMAGE")
    return Build(shipped("images") / "sandbox" / "Dockerfile", (), (("BASE", base),) if base else ())


def empty_image() -> str:
    """Docker's name for the image `host`."""
    return "murmur-host:" + hashlib.sha256(repr(host_image.root_links()).encode()).hexdigest()[:12]
