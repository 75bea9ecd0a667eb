"""The image of a sandbox: its name, and seeing to it that the daemon has it. These calls block."""

import hashlib
import os
from http import HTTPStatus

from murmur.engines import host_image
from murmur.engines.build_context import content_hash
from murmur.engines.contract import HOST_IMAGE, Build
from murmur.engines.docker import builds
from murmur.engines.docker.daemon import Daemon, connection_lost, explain
from murmur.engines.docker.endpoint import RefusalError
from murmur.errors import MurError, Notify
from murmur.locations import shipped

_PULL_HINT = "check sandbox.image or MURMUR_IMAGE; a private image needs `docker login`"
_BUILD_HINT = "fix the Dockerfile; BuildKit's own syntax is not supported"
_DEFAULT_HINT = "on Linux, `sandbox.image: host` uses this machine's own tools, and needs no download"


class Images:
    def __init__(self, daemon: Daemon, notify: Notify) -> None:
        self._daemon = daemon
        self._notify = notify

    def prepare(self, image: str | Build | None) -> str:
        chosen, name = _chosen(image), image_name(image)
        source = chosen or default_build()
        if source == HOST_IMAGE:
            host_image.check_host()
        if not self.exists(empty_image() if source == HOST_IMAGE else name):
            self._make(source, name, _BUILD_HINT if chosen else _DEFAULT_HINT)
        elif isinstance(source, Build):
            builds.note_use(name, source.dockerfile)
        return name

    def exists(self, name: str) -> bool:
        try:
            self._daemon.call("GET", f"/images/{name}/json")
        except RefusalError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return False
            is_path = error.status == HTTPStatus.MOVED_PERMANENTLY  # the daemon tidies `//` and `./` by a redirect
            reason = "that is not the name of an image" if is_path else explain(error)
            raise MurError("E-ENG-002", f"cannot get the image {name}: {reason}", _PULL_HINT) from None
        except OSError as error:
            raise connection_lost(explain(error)) from None
        return True

    def _make(self, source: str | Build, name: str, build_hint: str) -> None:
        from murmur.engines.docker import pull_build

        if isinstance(source, Build):
            pull_build.build(self._daemon, source, name, build_hint, self._notify)
        elif source == HOST_IMAGE:
            pull_build.import_empty(self._daemon, empty_image())
        else:
            pull_build.pull(self._daemon, name, _PULL_HINT, self._notify)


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
