"""The host's git, run so that it starts no other program: no hook, monitor, pager or transport."""

import contextlib
import os
import resource
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from murmur.errors import MurError
from murmur.text import shorten

DEADLINE_SECONDS = 300
MEMORY_BYTES = 2 << 30  # a few small objects can expand to any size
MAX_REASON_CHARACTERS = 400

_SWITCHES = ("--no-pager", "--no-replace-objects", "--literal-pathspecs")
_SETTINGS = (f"core.hooksPath={os.devnull}", "core.fsmonitor=", "pack.threads=1")
_CONFIG_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")


class GitError(MurError):
    """Git failed, or a repository cannot be used. The message is a reason that can be shown to the user."""

    def __init__(self, message: str) -> None:
        super().__init__("E-GIT-001", message)


@dataclass(frozen=True)
class Git:
    """Runs the host's git in one folder, with a deadline, a memory limit and a cleaned environment."""

    program: str
    cwd: Path = Path("/")
    variables: Mapping[str, str | None] = field(default_factory=dict)  # None removes one of ours
    settings: tuple[str, ...] = ()  # each as `key=value`

    @classmethod
    def find(cls, workdir: Path) -> "Git | None":
        """Finds git on the PATH.

        It never looks in the workdir, whose `.venv/bin` or `node_modules/.bin` may well be on it.
        """
        folders = [each for each in map(Path, os.get_exec_path()) if each.is_absolute()]
        outside = (each for each in folders if not any(p.is_relative_to(workdir) for p in (each, each.resolve())))
        program = shutil.which("git", path=os.pathsep.join(map(str, outside)))
        return cls(program) if program else None

    def at(self, root: Path) -> "Git":
        """A Git that runs in one of the user's working trees, and never in a repository above it."""
        return Git(self.program, root, {"GIT_CEILING_DIRECTORIES": str(root.parent)})

    def isolated(self, folder: Path = Path(os.devnull), **variables: str) -> "Git":
        """A Git that runs without the user's config, in a git folder that no sandbox has seen, or in none."""
        ours = {"GIT_DIR": str(folder), "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        return replace(self, variables=ours | variables)

    def text(self, *arguments: str, feed: Iterable[str] = ()) -> str:
        """Runs git with the lines of `feed` on its stdin, and returns its output as text."""
        return os.fsdecode(self.run(*arguments, stdin=os.fsencode("".join(f"{line}\n" for line in feed))))

    def try_text(self, *arguments: str) -> str | None:
        """Runs a command that git may answer with "no" by failing. Returns its output, or None if it failed."""
        try:
            return self.text(*arguments).removesuffix("\n")
        except GitError:
            return None

    def run(self, *arguments: str, stdin: bytes | IO[bytes] = b"", stdout: IO[bytes] | None = None) -> bytes:
        """Runs git and returns the output that is not sent to `stdout`. Raises GitError if it fails or takes long."""
        settings = (word for each in (*_SETTINGS, *self.settings) for word in ("-c", each))
        command = [self.program, *_SWITCHES, *settings, *arguments]
        try:
            with subprocess.Popen(
                command,
                cwd=self.cwd,
                env=self._environment(),
                stdin=subprocess.PIPE if isinstance(stdin, bytes) else stdin,
                stdout=stdout or subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,  # Ctrl-C stops the agent, and not the import of its commits
            ) as process:
                try:
                    _limit_memory(process.pid)
                    output, stderr_output = process.communicate(
                        stdin if isinstance(stdin, bytes) else None, DEADLINE_SECONDS
                    )
                finally:
                    process.kill()
        except subprocess.TimeoutExpired:
            raise GitError(f"git {arguments[0]} took over {DEADLINE_SECONDS} s") from None
        except OSError as error:
            raise GitError(f"cannot run {self.program}: {error.strerror}") from None
        if process.returncode:
            reason = stderr_output.decode(errors="replace").strip().partition("\n")[0] or f"status {process.returncode}"
            raise GitError(f"git {arguments[0]}: {shorten(reason, MAX_REASON_CHARACTERS)}")
        return output or b""

    def _environment(self) -> dict[str, str]:
        """Our environment without the `GIT_` variables that, when a hook runs mur, name another repository or index."""
        kept = {name: value for name, value in os.environ.items() if name[:4] != "GIT_" or name in _CONFIG_VARIABLES}
        chosen = {**kept, "LC_ALL": "C", "GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", **self.variables}
        return {name: value for name, value in chosen.items() if value is not None}


def _limit_memory(pid: int) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError):  # it has ended, or has a lower limit
            resource.prlimit(pid, resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
