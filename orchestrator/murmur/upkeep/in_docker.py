"""What launches from this home folder have left in Docker. These calls block."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from murmur.engines.docker import builds, owners
from murmur.engines.docker.daemon import Daemon
from murmur.engines.docker.images import default_name
from murmur.engines.docker.mounts import file_cache
from murmur.upkeep.leftover import Leftover

CACHE_SECONDS = 24 * 3600  # far longer than a launch takes to mount a file that it has asked for

_Json = dict[str, Any]


def docker_leftovers(daemon: Daemon) -> Iterator[Leftover]:
    kept = []
    for container in daemon.api.containers(all=True):
        if owners.is_abandoned_here(container["Labels"] or {}):
            remove = partial(daemon.api.remove_container, container["Id"], force=True, v=True)
            yield Leftover("container", container["Names"][0].lstrip("/"), 0, remove)
        else:
            kept.append(container)
    yield from _images(daemon, {container["ImageID"] for container in kept})
    yield from _cached_files({mount.get("Source") for container in kept for mount in container["Mounts"] or ()})


def _images(daemon: Daemon, in_use: set[str]) -> Iterator[Leftover]:
    """An image that has been given a second name, or been built upon, is somebody's."""
    images = {image["Id"]: image for image in daemon.api.images(all=True)}
    for built in builds.superseded():
        image = images.get(built.image_id)
        if not image or _tags(image) != [built.tag] or built.tag == default_name():
            continue
        if built.image_id not in in_use and not _has_children(image, images):
            yield Leftover("image", built.tag, _take_out(image, images), partial(_remove, daemon, built))


def _take_out(image: _Json, images: dict[str, _Json]) -> int:
    """Does to `images` what the daemon will do, which is to drop each layer that only this image needs."""
    parent = images.get(images.pop(image["Id"])["ParentId"])
    own = int(image["Size"]) - (int(parent["Size"]) if parent else 0)
    goes_too = parent and not _tags(parent) and not _has_children(parent, images)
    return own + (_take_out(parent, images) if parent and goes_too else 0)


def _tags(image: _Json) -> list[str]:
    return [tag for tag in image["RepoTags"] or () if tag != "<none>:<none>"]


def _has_children(image: _Json, images: dict[str, _Json]) -> bool:
    return any(other["ParentId"] == image["Id"] for other in images.values())


def _remove(daemon: Daemon, built: builds.Built) -> None:
    daemon.api.remove_image(built.tag)  # not forced, so the daemon refuses if a container has taken it meanwhile
    built.forget()


def _cached_files(mounted: set[str]) -> Iterator[Leftover]:
    for file in sorted(file_cache().glob("*")):
        if str(file) not in mounted and file.is_file() and time.time() - file.stat().st_mtime > CACHE_SECONDS:
            yield Leftover.on_disk("cached file", file)
