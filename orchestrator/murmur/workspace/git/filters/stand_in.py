"""Sets up the program that stands in for the user's filters in a sandbox: `murmur_sandbox.programs.git_filter`.

Its table has the versions of each filtered file in the index and in HEAD. Those of other commits are not decrypted for
the agent, and neither are the files that the sandbox hides.
"""

import contextlib
import hashlib
import os
import re
import shlex
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath

from murmur.engines.bootstrap import program_command
from murmur.engines.contract import Bind, Mount
from murmur.links import real_path
from murmur.workspace.git.config import Setting
from murmur.workspace.git.files import read_regular_bytes, write_git_file
from murmur.workspace.git.filters.attributes import Attributes, attribute_files
from murmur.workspace.git.filters.commands import LFS, FilterCommands, FilterError, encrypts
from murmur.workspace.git.folder_setup import SANDBOX_GIT_ROOT, make_git_folder, users_file
from murmur.workspace.git.private_dir import FilterState, quoted
from murmur.workspace.git.repository import Repository, parse_files

MAX_TABLE_BYTES = 256 << 20

_PLACE = SANDBOX_GIT_ROOT / "filters"


class StandIn:
    """The settings, attributes and mounts with which a sandbox's git sees filtered files as the user's git does."""

    def __init__(self, repository: Repository, folder: Path, writable: Sequence[Path]) -> None:
        """`folder` is made for the program and its table. `writable` holds the folders that the sandbox can write."""
        self._repository, self._folder, self._writable = repository, folder, writable
        self._room = MAX_TABLE_BYTES
        self.settings: list[Setting] = []
        self.mounts: list[Mount] = []
        self.attributes: list[str] = []  # lines that overrule the repository's

    def prepare(self, masked: Collection[PurePosixPath]) -> FilterState:
        """Makes the table, and returns what the import will need. `masked` holds the paths that the sandbox hides."""
        repository = self._repository
        staged = parse_files(repository.git.text("ls-files", "--stage", "-z"))
        files = attribute_files(repository.root, [*staged, *self._untracked()])
        readable: list[str] = []
        with tempfile.TemporaryDirectory(dir=self._folder.parent) as scratch:
            attributes = Attributes(repository, files, Path(scratch))
            commands = FilterCommands(repository, self._writable, Path(scratch))
            filters = {path: name for path, name in attributes.filters(staged).items() if commands.applies(name)}
            if attributes.has_filters:
                self._install(set(filters.values()))
            hidden = tuple(f"{path}/" for path in masked)
            shown = {path: name for path, name in filters.items() if name != LFS and not f"{path}/".startswith(hidden)}
            if shown:
                blobs = {path: staged[path].blob for path in shown}
                readable += self._fill_table(shown, blobs, commands, Path(scratch))
        return FilterState(
            started_ns=time.time_ns(),
            writable=list(map(quoted, self._writable)),
            attributes={quoted(path): quoted(text) for path, text in files.items()},
            staged={quoted(path): staged[path].blob for path in filters},
            readable=readable,
        )

    def _untracked(self) -> list[str]:
        """The files that an agent could add, whose folders may have attributes. With no filter, none matters."""
        if not any(key.startswith("filter.") for key, _ in self._repository.settings):
            return []
        return self._repository.git.text("ls-files", "--others", "--exclude-standard", "-z").split("\0")[:-1]

    def _install(self, names: set[str]) -> None:
        *python, _, source = program_command("programs/git_filter")
        write_git_file(self._folder / "program" / "filter.py", source)
        write_git_file(self._folder / "program" / "attributes", self._global_attributes())
        for name in ("clean", "smudge"):
            (self._folder / "table" / name).mkdir(parents=True)
        self.mounts += [Bind(_PLACE / name, self._folder / name) for name in ("program", "table")]
        self.settings.append(("core.attributesfile", str(_PLACE / "program" / "attributes")))
        # LFS always has one, or an image's own git-lfs would store files where they are lost.
        for name in sorted(names | {LFS}):
            command = shlex.join([*python, str(_PLACE / "program" / "filter.py"), str(_PLACE), name])
            self.settings += [(f"filter.{name}.process", command), (f"filter.{name}.required", "true")]
            if name != LFS:  # git smudges what it gives to this, so a diff shows the content
                self.settings.append((f"diff.{name}.textconv", "cat"))
        store = self._repository.lfs_store()
        if store.is_dir() and not self._is_writable(store):
            self.mounts.append(Bind(_PLACE / "lfs", real_path(store)))

    def _is_writable(self, store: Path) -> bool:
        """Whether a session could have put a link in the place of the LFS store."""
        return not store.is_relative_to(self._repository.common) and any(map(store.is_relative_to, self._writable))

    def _global_attributes(self) -> str:
        return users_file(self._repository, "core.attributesfile", "attributes")

    def _fill_table(
        self, filters: dict[str, str], staged: dict[str, str], commands: FilterCommands, scratch: Path
    ) -> Iterator[str]:
        """Adds the versions of these files that are staged or in HEAD. Yields the id of each that it could add."""
        repository, objects = self._repository, self._repository.common / "objects"
        committed = parse_files(repository.git.try_text("ls-tree", "-r", "-z", "HEAD") or "")
        edited = self._maybe_edited(scratch)
        versions = [*staged.items(), *((path, committed[path].blob) for path in staged if path in committed)]
        for path, blob in dict.fromkeys(versions):
            content, on_disk = scratch / "content", repository.root / path
            # Where a version is missing, the sandbox's git writes its stored form, which is mended afterwards.
            with contextlib.suppress(FilterError):
                is_on_disk = blob == staged[path] and path not in edited and real_path(on_disk) == on_disk
                if is_on_disk and on_disk.is_file():
                    if on_disk.stat().st_size > self._room:
                        continue
                    shutil.copyfile(on_disk, content)
                else:
                    commands.smudge(filters[path], path, blob, objects, content)
                # Git converts line ends after a filter, and so never those of an encrypted file. Here it would.
                if encrypts(filters[path]) and b"\r\n" in read_regular_bytes(content):
                    self.attributes.append(f"{_pattern(path)} -text")
                self._add(path, content, repository.git.run("cat-file", "blob", blob))
                yield blob

    def _maybe_edited(self, scratch: Path) -> set[str]:
        """The paths whose size or times are not those in the index. Git has no filter here, so it runs none."""
        repository = self._repository
        make_git_folder(scratch / "git", repository)
        git = repository.git.isolated(
            scratch / "git",
            GIT_WORK_TREE=str(repository.root),
            GIT_INDEX_FILE=str(repository.folder / "index"),
            GIT_OBJECT_DIRECTORY=str(repository.common / "objects"),
        )
        changed = git.text("diff-files", "--name-only", "--ignore-submodules", "-z").split("\0")
        # Git does not look at a file that is marked assume-unchanged or skip-worktree.
        marked = (entry[2:] for entry in git.text("ls-files", "-v", "-z").split("\0") if not entry.startswith("H"))
        return {*changed, *marked}

    def _add(self, path: str, content: Path, stored: bytes) -> None:
        table, place = self._folder / "table", hashlib.sha256(os.fsencode(path)).hexdigest()
        with content.open("rb") as file:
            (table / "clean" / f"{hashlib.file_digest(file, 'sha256').hexdigest()}-{place}").write_bytes(stored)
        self._room -= content.stat().st_size
        anywhere = table / "smudge" / hashlib.sha256(stored).hexdigest()  # for a file that the agent renames
        content.rename(f"{anywhere}-{place}")
        if not anywhere.is_symlink():
            anywhere.symlink_to(f"{anywhere.name}-{place}")


def _pattern(path: str) -> str:
    """The pattern for one path in an attributes file, where white space would end it."""
    return "/" + re.sub(r"\s", "?", re.sub(r"[\\*?\[]", r"\\\g<0>", path))
