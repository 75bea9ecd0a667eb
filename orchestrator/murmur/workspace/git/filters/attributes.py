"""Which filter a path is under, by one set of `.gitattributes` files."""

import os
import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path, PurePosixPath

from murmur.links import real_path
from murmur.workspace.git.files import read_regular_text, write_git_file
from murmur.workspace.git.folder_setup import make_git_folder, users_file
from murmur.workspace.git.repository import Repository

ATTRIBUTES_FILE = ".gitattributes"

_NO_FILTER = ("unspecified", "unset", "set")


class Attributes:
    """Asks git for the filter of a path. The user's `info/attributes` and global attributes count too."""

    def __init__(self, repository: Repository, files: Mapping[str, str], scratch: Path) -> None:
        """`files` has the text of each `.gitattributes`, by its path."""
        own = read_regular_text(real_path(repository.common / "info" / "attributes"))
        users = users_file(repository, "core.attributesfile", "attributes")
        self.has_filters = any("filter=" in text for text in (own, users, *files.values()))
        self._filters: dict[str, str] = {}
        if not self.has_filters:
            return
        folder = Path(tempfile.mkdtemp(dir=scratch))
        case = [setting for setting in repository.settings if setting[0] == "core.ignorecase"]
        make_git_folder(folder / "git", repository, [*case, ("core.attributesfile", str(folder / "global"))])
        write_git_file(folder / "global", users)
        write_git_file(folder / "git" / "info" / "attributes", own)
        (folder / "tree").mkdir()
        for path, text in files.items():
            write_git_file(folder / "tree" / path, text)
        self._git = repository.git.at(folder / "tree").isolated(folder / "git", GIT_WORK_TREE=str(folder / "tree"))

    def filters(self, paths: Collection[str]) -> dict[str, str]:
        """The name of the filter, for each of these paths that has one."""
        if not self.has_filters:
            return {}
        if new := [path for path in paths if path not in self._filters]:
            asked = os.fsencode("".join(f"{path}\0" for path in new))
            fields = os.fsdecode(self._git.run("check-attr", "-z", "--stdin", "filter", stdin=asked)).split("\0")
            self._filters.update(zip(new, fields[2::3], strict=True))
        return {path: self._filters[path] for path in paths if self._filters[path] not in _NO_FILTER}


def attribute_files(root: Path, paths: Iterable[str]) -> dict[str, str]:
    """Reads the `.gitattributes` files in a working tree that bear on these paths. No link is followed."""
    folders = {""}
    level = set(paths)
    while level := {path.rpartition("/")[0] for path in level} - folders:
        folders |= level
    present = (folder for folder in folders if os.path.lexists(f"{root}/{folder}/{ATTRIBUTES_FILE}"))
    names = (str(PurePosixPath(folder, ATTRIBUTES_FILE)) for folder in present)
    return {name: read_regular_text(root / name) for name in names if real_path(root / name) == root / name}


def is_attribute_file(path: str) -> bool:
    return path.rpartition("/")[2] == ATTRIBUTES_FILE
