"""Runs the user's own filter commands on the host, so that they reach nothing that an agent could write.

A command runs in an empty working tree, where a relative path finds nothing, and without the variables that name a
writable folder. One that names such a folder itself is not run.
"""

import contextlib
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from murmur.links import link_steps, real_path
from murmur.workspace.git.files import read_regular_bytes, write_git_file
from murmur.workspace.git.program import Git, GitError
from murmur.workspace.git.repository import Repository

LFS = "lfs"
GIT_CRYPT = "git-crypt"
MAX_SCRIPT_BYTES = 1 << 20

# How the stored form begins, for the filters whose files must never be committed as they are.
_SIGNATURES = {LFS: b"version https://git-lfs", GIT_CRYPT: b"\0GITCRYPT\0"}
_OFFLINE = (f"lfs.url=file://{os.devnull}", "lfs.transfer.maxretries=1")  # an agent must not cause a download


class FilterError(Exception):
    """A filter cannot be applied to a file. The message says why, and can be shown to the user."""


def signature(name: str) -> bytes:
    """The bytes that this filter's stored form begins with. Empty, unless it is LFS or one of git-crypt's keys."""
    return _SIGNATURES.get(GIT_CRYPT if encrypts(name) else name, b"")


def encrypts(name: str) -> bool:
    """Whether this is the filter of one of git-crypt's keys."""
    return name == GIT_CRYPT or name.startswith(f"{GIT_CRYPT}-")


class FilterCommands:
    """The filters in a repository's config, the global one included."""

    def __init__(self, repository: Repository, writable: Sequence[Path], scratch: Path) -> None:
        """`writable` holds the host folders that a sandbox can write to."""
        self._repository, self._writable, self._scratch = repository, writable, scratch
        self._settings = dict(repository.settings)
        self._gits: dict[str, Git] = {}
        folders = "|".join(re.escape(str(folder)) for folder in writable)
        self._mention = re.compile(rf"(?:{folders})(?![\w.-]|/\.git/(?!\.\.))")

    def applies(self, name: str) -> bool:
        """Whether files under this filter differ from their stored form. Git ignores a filter that is not set up."""
        return bool(self._commands(name) or signature(name))

    def is_set_up(self, name: str) -> bool:
        """Whether the config has a command for this filter. A locked git-crypt repository has none."""
        return bool(self._commands(name))

    def hides_content(self, name: str) -> bool:
        """Whether this filter's stored form may be unreadable in a sandbox. That of LFS is read from its store."""
        smudge = self._settings.get(f"filter.{name}.process") or self._settings.get(f"filter.{name}.smudge") or "cat"
        return name != LFS and smudge != "cat"

    def clean(self, name: str, path: str, content: Path, objects: Path) -> str:
        """Writes the stored form of the file `content` to the object store `objects`, and returns its id."""
        git = self._git(name, objects, "clean")
        with _explained(name):
            return git.text("hash-object", "-w", f"--path={path}", str(content)).strip()

    def smudge(self, name: str, path: str, blob: str, objects: Path, into: Path) -> None:
        """Writes the file `into`, as a checkout of `blob` at `path` would."""
        git = self._git(name, objects, "smudge")
        with _explained(name), into.open("wb") as file:
            git.run("cat-file", "--filters", f"--path={path}", blob, stdout=file)

    def _git(self, name: str, objects: Path, direction: str) -> Git:
        """A Git with the user's git folder, where filters keep their keys, that puts every path under one filter."""
        if name not in self._gits:
            self._check(name)
            tree = Path(tempfile.mkdtemp(dir=self._scratch))
            write_git_file(tree / ".gitattributes", f"* filter={name} -text\n")
            variables = {name: None for name, value in os.environ.items() if self._mention.search(value)} | {
                "PATH": self._path(),
                "GIT_DIR": str(self._repository.folder),
                "GIT_WORK_TREE": str(tree),
                "GIT_INDEX_FILE": str(tree / "no-index"),
            }
            self._gits[name] = Git(self._repository.git.program, tree, variables)
        git = self._gits[name]
        # Unless a filter is required, git takes its failure to mean that the content is to stay as it is.
        is_set = any(self._settings.get(f"filter.{name}.{key}") for key in (direction, "process"))
        settings = (*_OFFLINE, f"filter.{name}.required={is_set}")
        return replace(git, variables={**git.variables, "GIT_OBJECT_DIRECTORY": str(objects)}, settings=settings)

    def _commands(self, name: str) -> list[str]:
        keys = re.compile(rf"filter\.{re.escape(name)}\.(clean|smudge|process)")
        return [value for key, value in self._settings.items() if value and keys.fullmatch(key)]

    def _check(self, name: str) -> None:
        """Raises FilterError unless the filter is set up, and its commands name nothing that an agent could write."""
        if not (commands := self._commands(name)):
            raise FilterError(f"the filter {name} is not set up in this repository")
        if name == LFS:
            commands += [value for key, value in self._settings.items() if key.startswith("lfs.extension.")]
        for command in commands:
            if re.search(r"`|\$\(|\$\{?GIT_", command):
                raise FilterError(f"the filter {name} was not run, since its command works out what to run")
            if word := next(filter(self._is_writable, _words(command)), None):
                raise FilterError(f"the filter {name} was not run, since it uses {word}, which an agent could write")

    def _is_writable(self, word: str) -> bool:
        """Whether a word of a command names something in a writable folder, or a script that names such a folder."""
        root = self._repository.root
        if "/" not in word and (program := shutil.which(word, path=self._path())):
            path = Path(program)
        elif "/" in word or "." in word:
            path = root / word
        else:
            return False
        if not os.path.isabs(word) and not os.path.isfile(path):
            return False  # most likely no path at all, such as `s/a/b/`
        script = read_regular_bytes(real_path(path), limit=MAX_SCRIPT_BYTES)
        text = _expanded(os.fsdecode(script)) if script.startswith(b"#!") else ""
        return self._leads_to_writable(path) or bool(self._mention.search(text))

    def _leads_to_writable(self, path: Path) -> bool:
        steps = (step for step in link_steps(path) if not step.is_relative_to(self._repository.common))
        return any(step.is_relative_to(folder) for step in steps for folder in self._writable)

    def _path(self) -> str:
        folders = (folder for folder in map(Path, os.get_exec_path()) if folder.is_absolute())
        return os.pathsep.join(str(folder) for folder in folders if not self._leads_to_writable(folder))


def _words(command: str) -> Iterator[str]:
    """Whatever may be a path in a shell command, also within quotes or after an `=`."""
    command = _expanded(command)
    with contextlib.suppress(ValueError):  # the shell will refuse it too
        yield from shlex.split(command)
    yield from re.findall(r"""[^\s'"=:;,|&<>()]+""", command)


def _expanded(text: str) -> str:
    return re.sub(r"(?<![\w/])~(?=/)", lambda _: str(Path.home()), os.path.expandvars(text))


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except GitError as error:
        raise FilterError(f"the filter {name} failed: {error.message.partition(': ')[2] or error.message}") from None
