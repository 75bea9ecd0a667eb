"""Names a sandbox's image, and makes sure that the daemon has it. These calls block."""

import hashlib
import os
from collections.abc import Callable
from concurrent.futures import Future

import requests
from docker.errors import APIError, NotFound

from murmur.engines import host_image
from murmur.engines.build_context import content_hash
from murmur.engines.contract import HOST_IMAGE, Build
from murmur.engines.docker import builds, pull
from murmur.engines.docker.daemon import Daemon
from murmur.engines.docker.errors import as_os_errors, connection_lost, explain
from murmur.errors import MurError, Notify
from murmur.locations import bundled_folder

_PULL_HINT = "check sandbox.image or MURMUR_IMAGE; a private image needs `docker login`"
_BUILD_HINT = "fix the Dockerfile"
_DEFAULT_HINT = "on Linux, `sandbox.image: host` uses this machine's own tools, and needs no download"

# The pulls and builds under way, by process, daemon and image. A forked child has none of its parent's threads.
_in_progress: dict[tuple[int, str, str], Future[MurError | None]] = {}


class Images:
    """Makes sure that a daemon has a sandbox's image, by pulling or building it when it is missing."""

    def __init__(self, daemon: Daemon, notify: Notify) -> None:
        self._daemon = daemon
        self._notify = notify

    def prepare(self, image: str | Build | None) -> str:
        """Returns the image's name once the daemon has it. None stands for MURMUR_IMAGE, or the default image.

        Threads that need the same missing image share one pull or build, and its failure.
        """
        requested, name = _requested(image), image_name(image)
        source = requested or default_build()
        if source == HOST_IMAGE:
            host_image.check_host()
        tag = empty_image() if source == HOST_IMAGE else name
        build_hint = _BUILD_HINT if requested else _DEFAULT_HINT
        while not self.exists(tag):
            if self._fetch_or_wait(tag, lambda: self._fetch(source, tag, build_hint)):
                break
        if isinstance(source, Build):
            builds.record_use(name, source.dockerfile)
        return name

    def exists(self, name: str) -> bool:
        """Whether the daemon has the image. Raises MurError if the name is invalid or the daemon is lost."""
        # The name becomes part of a URL, where `//`, `.` and `..` would lead to another image or another route.
        if not name.isprintable() or {"", ".", ".."} & set(name.split("/")):
            raise MurError("E-ENG-002", f"cannot get the image {name}: that is not the name of an image", _PULL_HINT)
        try:
            with as_os_errors():
                self._daemon.api.inspect_image(name)  # type: ignore[no-untyped-call]
        except NotFound:
            return False
        except APIError as error:
            raise MurError("E-ENG-002", f"cannot get the image {name}: {explain(error)}", _PULL_HINT) from None
        except requests.JSONDecodeError:
            pass  # only the reply's status matters
        except OSError as error:
            raise connection_lost(explain(error)) from None
        return True

    def _fetch_or_wait(self, tag: str, fetch: Callable[[], None]) -> bool:
        """Calls `fetch` and returns True, or waits for the thread that is already fetching and returns False."""
        key = (os.getpid(), self._daemon.address, tag)
        ours: Future[MurError | None] = Future()
        if (first := _in_progress.setdefault(key, ours)) is not ours:
            if failure := first.result():
                raise MurError(failure.code, failure.message, failure.hint)
            return False
        failure = None
        try:
            if not self.exists(tag):  # another thread may have finished since the caller looked
                fetch()
        except MurError as error:
            failure = error
            raise
        finally:
            del _in_progress[key]
            ours.set_result(failure)
        return True

    def _fetch(self, source: str | Build, tag: str, build_hint: str) -> None:
        if isinstance(source, Build):
            from murmur.engines.docker import dockerfile_build  # BuildKit's protocols are slow to load

            dockerfile_build.build(self._daemon, source, tag, build_hint, self._notify)
        elif source == HOST_IMAGE:
            pull.import_empty(self._daemon, tag)
        else:
            pull.pull(self._daemon, tag, _PULL_HINT, self._notify)


def image_name(image: str | Build | None) -> str:
    """The name that `Images.prepare` would return, worked out without a daemon."""
    requested = _requested(image)
    if isinstance(requested, Build):
        return f"murmur-capsule:{content_hash(requested)}"
    return requested or default_name()


def _requested(image: str | Build | None) -> str | Build | None:
    return image or os.environ.get("MURMUR_IMAGE") or None


def default_name() -> str:
    """The default image's name, which changes with its Dockerfile."""
    return f"murmur-sandbox:{content_hash(default_build())}"


def default_build() -> Build:
    base = os.environ.get("MURMUR_BASE_IMAGE")
    return Build(bundled_folder("images") / "sandbox" / "Dockerfile", (), (("BASE", base),) if base else ())


def empty_image() -> str:
    """The tag of the empty image on which the image `host` mounts this machine's programs."""
    return "murmur-host:" + hashlib.sha256(repr(host_image.root_links()).encode()).hexdigest()[:12]
