"""Finds a preset's program for a sandbox: the user's own, the image's, or one that is fetched.

The host never runs it. Whether one suits the sandbox is found by asking it for its version there.
"""

import os
import shutil
from contextlib import closing, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from murmur.agent.external.presets import Preset, Wheel
from murmur.agent.external.wheels import fetch, wheel_cache
from murmur.agent.tools.executables import ARTIFACTS_FOLDER
from murmur.engines.command import OutputBuffer
from murmur.engines.contract import Bind
from murmur.errors import MurError, io_error
from murmur.sandbox.core import SandboxCore
from murmur.sandbox.host_files import open_source
from murmur.sandbox.transfer import put_tree
from murmur_sandbox.protocol import Run

PROBE_SECONDS = 60

_MOUNTS = PurePosixPath("/run/murmur/agent")
_ELF_MAGIC = b"\x7fELF"
_MACHINES = ("x86_64", "aarch64")


class _Installation(NamedTuple):
    """An agent's files on the host."""

    root: Path  # a folder, or the program alone
    program: str  # from that folder
    target: PurePosixPath  # where `root` is mounted


class AgentBinary:
    """The search for one preset's program. A sandbox that it is to `find` in must have its `mounts`, if it can."""

    def __init__(self, name: str, preset: Preset, workdir: Path | None) -> None:
        self._name = name
        self._preset = preset
        self._own = _on_path(name, preset.wheel, workdir)
        cache = wheel_cache(preset.wheel)
        try:
            cache.mkdir(parents=True, exist_ok=True)  # the platform is known only once the sandbox is up
        except OSError as error:
            raise io_error(error, f"create {cache}") from None
        self.mounts = [Bind(_MOUNTS / "fetched", cache.resolve())]
        self.mounts += [Bind(self._own.target, self._own.root)] if self._own else []

    async def find(self, sandbox: SandboxCore) -> str:
        """The program's path in the sandbox. Raises MurError if there is none that runs there."""
        candidates = [self._own, None] if self._own else [None]  # None is the image's
        if not sandbox.plan.engine.shares_disk:
            candidates.reverse()  # which need not be sent
        for each in candidates:
            program = await _place(each, sandbox) if each else self._name
            if await _output(sandbox, [program, "--version"]) is not None:
                return program
        folder = await fetch(self._preset, await _platform(sandbox), sandbox.notify)
        return await _place(
            _Installation(folder, self._preset.wheel.program, _MOUNTS / "fetched" / folder.name), sandbox
        )


def _on_path(name: str, wheel: Wheel, workdir: Path | None) -> _Installation | None:
    """The user's own copy, if it is a Linux program. One in the workdir may be a link that an agent has left."""
    found = shutil.which(name)
    if not found or (workdir and Path(os.path.realpath(os.path.dirname(found))).is_relative_to(workdir.resolve())):
        return None
    program = Path(found).resolve()
    with suppress(OSError), program.open("rb") as file:
        if file.read(len(_ELF_MAGIC)) == _ELF_MAGIC:
            root = Path(str(program).removesuffix(f"/{wheel.program}"))
            if wheel.marker and (root / wheel.marker).is_file():
                return _Installation(root, wheel.program, _MOUNTS / "own")
            return _Installation(program, "", _MOUNTS / "own" / name)
    return None


async def _place(installation: _Installation, sandbox: SandboxCore) -> str:
    """The program's path in the sandbox. Where nothing can be mounted, its files are sent first."""
    target = installation.target
    if not sandbox.plan.engine.shares_disk:
        target = ARTIFACTS_FOLDER / target.relative_to(_MOUNTS.parent)
        try:
            with open_source(installation.root.resolve()) as opened:
                await put_tree(sandbox.runtime, str(target), opened)
        except OSError as error:
            raise io_error(error, f"send {installation.root} to the sandbox") from None
    return str(target / installation.program)


async def _platform(sandbox: SandboxCore) -> str:
    """The tag of the wheels that run in the sandbox."""
    said = await _output(sandbox, ["sh", "-c", "uname -m; [ -e /etc/alpine-release ] && echo musl; true"])
    machine, *is_musl = (said or "unknown").split()
    if machine not in _MACHINES:
        hint = "put the agent in the image"
        raise MurError("E-RUN-016", f"agents are built for {' and '.join(_MACHINES)}, and the sandbox is neither", hint)
    return f"musllinux_1_1_{machine}" if is_musl else f"manylinux_2_17_{machine}"


async def _output(sandbox: SandboxCore, argv: list[str]) -> str | None:
    """What a program prints, on the image's own PATH. None if it fails."""
    printed, ignored = OutputBuffer(256, 0), OutputBuffer(0, 0)
    environment = sandbox.environment | {"PATH": sandbox.runtime.environment.get("PATH", os.defpath)}
    with closing(sandbox.runtime.run(Run(argv, environment, PROBE_SECONDS))) as command:
        await command.communicate(printed.write, ignored.write)
    return None if command.exit_code else bytes(printed).decode(errors="replace").strip()
