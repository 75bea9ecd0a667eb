"""Builds an image from a Dockerfile: with BuildKit on Docker, and with Buildah on Podman. These calls block."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

from docker.errors import APIError

from murmur.engines.contract import Build
from murmur.engines.docker import buildkit
from murmur.engines.docker.build_archive import context_archive, dockerfile_name
from murmur.engines.docker.builds import BuiltImage
from murmur.engines.docker.daemon import Daemon
from murmur.engines.docker.errors import CONNECTION_ERRORS, DOCKER_ERRORS, connection_lost, explain
from murmur.errors import MurError, Notice, Notify
from murmur.progress import Work, working
from murmur.secrets import Secrets
from murmur.text import read_text, shorten

LAST_LINES = 8
STEP_CHARACTERS = 76
# BuildKit writes `[2/5] RUN` or `[stage 2/5] RUN`, and Buildah `STEP 2/5: RUN`, after the number of its stage if any.
_STEP = re.compile(r"(?:\[(?:\S+ )? *|(?:\[\d+/\d+\] )?STEP )([1-9]\d{0,3})/(\d{1,4})[\]:] (?!STEP )[A-Z]{3,} ")
_FIRST_WITH_HEREDOCS = 23  # and with COPY --link and RUN --network
_NEW_SYNTAX = re.compile(
    r"^\s*(?:RUN|COPY|ADD)\s.*(?:<<-?[\"']?[A-Za-z_]|--link\b|--network=)", re.IGNORECASE | re.MULTILINE
)


def build(daemon: Daemon, plan: Build, tag: str, hint: str, notify: Notify) -> None:
    """Builds and tags an image, reports its progress, and records it for `mur prune`."""
    notify(Notice("note", f"building {tag} from {plan.dockerfile}; later runs reuse it"))
    secrets, progress = Secrets(declared=dict(plan.secrets).values()), buildkit.Progress()
    last_lines: dict[str | None, deque[str]] = defaultdict(lambda: deque(maxlen=LAST_LINES))
    try:
        output = _podman(daemon, plan, tag) if daemon.is_podman else _buildkit(daemon, plan, tag, progress)
        with working(notify, "building the image", Work("step")) as work:
            for step, line in output:
                if line.strip():
                    last_lines[step].append(secrets.mask(line))
                    _report(secrets.mask(line), work, notify)
        BuiltImage(tag, str(daemon.client.images.get(tag).id), plan.dockerfile).save()
    except CONNECTION_ERRORS as error:
        raise connection_lost(explain(error)) from None
    except DOCKER_ERRORS as error:
        reason = secrets.mask(explain(error))
        lines = "".join(f"\n  | {line}" for line in last_lines[progress.failed_step])
        message = f"cannot build {plan.dockerfile}: {reason}{lines}"
        raise MurError("E-ENG-002", message, _special_hint(daemon, plan, reason) or hint) from None


def _report(line: str, work: Work, notify: Notify) -> None:
    """A step's name gets a line of its own, and moves the bar. What the step prints passes by under the bar."""
    if step := _STEP.match(line):
        work.done, work.total, work.detail = int(step[1]) - 1, int(step[2]), ""
        notify(Notice("progress", shorten(" ".join(line.split()), STEP_CHARACTERS)))
    else:
        work.detail = line


def _buildkit(daemon: Daemon, plan: Build, tag: str, progress: buildkit.Progress) -> Iterator[tuple[str | None, str]]:
    """Yields each line of output, after the id of its step: steps run side by side."""
    with buildkit.session(daemon, dict(plan.secrets)) as session:
        for entry in _request(daemon, plan, tag, {"version": "2", "session": session}, {}):
            if entry.get("id") == "moby.buildkit.trace":
                yield from progress.lines(entry["aux"])
            elif "error" in entry:
                yield from progress.last_lines()
                raise APIError("the build failed", explanation=_without_wrappers(entry["error"]))


def _podman(daemon: Daemon, plan: Build, tag: str) -> Iterator[tuple[str | None, str]]:
    """Podman takes secrets as files of the archive, which it moves out of the context before it builds."""
    files = {f".mur-secret-{index}": secret for index, secret in enumerate(plan.secrets)}
    query = {"secrets": json.dumps([f"id={name},src={file}" for file, (name, _) in files.items()])}
    extra = {file: value for file, (_, value) in files.items()}
    # With any pattern here, it reads no ignore file. Those have been obeyed or overruled already.
    query["excludes"] = json.dumps([".mur-secret-*"])
    for entry in _request(daemon, plan, tag, query, extra):
        if "error" in entry:
            raise APIError("the build failed", explanation=entry["error"].strip())
        yield from ((None, line) for line in entry.get("stream", "").splitlines())


def _request(
    daemon: Daemon, plan: Build, tag: str, query: dict[str, str], extra_files: Mapping[str, str]
) -> Iterator[dict[str, Any]]:
    """Starts the build, and yields what the daemon reports. The daemon stops it when the connection closes."""
    with context_archive(plan, extra_files) as archive, closing(daemon.new_client()) as client:
        client.api.params = query  # `build` has no arguments for these
        yield from client.api.build(
            fileobj=archive,
            custom_context=True,
            dockerfile=dockerfile_name(plan),
            buildargs=dict(plan.arguments),
            target=plan.target,
            tag=tag,
            rm=True,
            forcerm=True,
            decode=True,
        )


def _without_wrappers(reason: str) -> str:
    wrappers = r"failed to (?:solve[^:]*|build LLB|create LLB definition): |rpc error: code = \w+ desc = "
    return re.sub(wrappers, "", reason)


def _special_hint(daemon: Daemon, plan: Build, reason: str) -> str | None:
    """The hint for a failure that is no mistake in the Dockerfile."""
    if re.search(r"secret \S+:? not found|secret required but no secret", reason):
        return 'name it in sandbox.dockerfile.secrets, as `ID: "${VARIABLE}"`, and set that variable'
    if re.search(r"no SSH key|ssh required but", reason):
        return "a build gets no ssh keys: give it a token, in sandbox.dockerfile.secrets"
    major = re.match(r"\d+", str(daemon.info.get("ServerVersion")))
    if major and int(major[0]) < _FIRST_WITH_HEREDOCS and not daemon.is_podman:
        text = read_text(plan.dockerfile)
        if _NEW_SYNTAX.search(text) and not re.match(r"#\s*syntax\s*=", text):
            return (
                f"heredocs, --link and --network need Docker {_FIRST_WITH_HEREDOCS} or later, and this is {major[0]}: "
                "upgrade it, or make `# syntax=docker/dockerfile:1` the first line"
            )
    return None
