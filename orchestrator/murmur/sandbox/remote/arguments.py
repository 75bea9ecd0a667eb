"""Checks the arguments of an `AsyncSandbox` that has a `url`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from murmur.manifest.capsule import bare_capsule
from murmur.sandbox import arguments
from murmur.sandbox.arguments import StrPath
from murmur.sandbox.remote import wire
from murmur.sandbox.remote.connection import ServerAddress
from murmur.sandbox.remote.sandbox import RemoteSandbox
from murmur.workspace.workspace import WorkspaceSource


def remote_sandbox(
    url: str,
    token: str | None,
    attach: str | None,
    source: WorkspaceSource,
    sessions: StrPath | None,
    template: str | None,
    image: str | None,
    user: str | None,
    allow: Sequence[str],
    env: Mapping[str, str] | None,
    resources: Mapping[str, int] | None,
    lifetime: float | None,
) -> RemoteSandbox:
    """The sandbox that these arguments ask for, not yet started. Raises MurError for a bad one."""
    given: dict[str, Any] = {
        "template": None if template is None else arguments.to_name(template, "template"),
        "image": None if image is None else arguments.to_name(image, "image"),
        "user": arguments.to_user(user),
        "allow": None if allow is arguments.NOT_GIVEN else [each.text for each in arguments.to_entries(allow)],
        "env": None if env is None else arguments.to_environment(env),
        "resources": None if resources is None else arguments.to_resources(resources),
        "in_image": source.in_image or None,
        "lifetime": lifetime,
    }
    if lifetime is not None and (type(lifetime) not in (int, float) or not 1 <= lifetime <= wire.MAX_LIFETIME_SECONDS):
        problem = f"{lifetime!r} is not a number of seconds from 1 to {wire.MAX_LIFETIME_SECONDS:,}"
        raise arguments.bad_argument("lifetime", problem)
    if attach is not None:
        arguments.refuse("a sandbox that is attached to has started already", **given, workdir=source.folder)
        if not re.fullmatch(wire.SESSION_ID, arguments.to_name(attach, "attach")):
            raise arguments.bad_argument("attach", f"{attach!r} is not a session's id", "pass box.session_id")
    capsule = bare_capsule("sandbox", Path.cwd()).amended("capabilities", "resources", **given["resources"] or {})
    if sessions is not None:
        capsule = replace(capsule, sessions=arguments.to_host_path(sessions, "sessions"))
    given["keeps_files"] = bool(source.folder) or None
    settings = wire.Settings(**{name: value for name, value in given.items() if value is not None})
    return RemoteSandbox(ServerAddress.parse(url, token), settings, capsule, source, attach)
