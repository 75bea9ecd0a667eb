"""What is known of a session's filtered files once it is over, and what went wrong with them."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from murmur.errors import Notice
from murmur.file_names import display_path
from murmur.workspace.git.files import read_regular_bytes
from murmur.workspace.git.filters.attributes import Attributes
from murmur.workspace.git.filters.commands import FilterCommands, FilterError, signature
from murmur.workspace.git.private_dir import FilterState, unquoted
from murmur.workspace.git.program import GitError
from murmur.workspace.git.repository import Repository
from murmur.workspace.git.scratch import commits_among, scratch_repository

MAX_NAMED = 50
PATHS_AT_ONCE = 200
MAX_VERSIONS = 20  # of one file, to compare with what the agent wrote
MIN_LINE_BYTES = 6  # shorter lines are often equal by chance


class FilteredFiles:
    """Tells which files are filtered, and which blobs are a filter's output. It collects the problems to warn of."""

    def __init__(
        self,
        repository: Repository,
        worktree: Path,
        state: FilterState,
        known: Sequence[str],
        stores: Sequence[Path],
        scratch: Path,
    ) -> None:
        """`worktree` is where the agent worked: the repository's root, or a copy of it.

        `known` holds the commits that the user had at the start, and `stores` the user's objects.
        """
        self.worktree = worktree
        self.repository, self.stores, self.scratch = repository, stores, scratch
        self.history = scratch_repository(scratch / "history", repository, stores)
        writable = [repository.root, *(Path(unquoted(folder)) for folder in state.writable)]
        self.commands = FilterCommands(repository, writable, scratch)
        self.staged = {unquoted(path): blob for path, blob in state.staged.items()}
        self.readable = set(state.readable)
        files = {unquoted(path): unquoted(text) for path, text in state.attributes.items()}
        self.at_start = Attributes(repository, files, scratch)
        self.moved: dict[str, str] = {}  # the filter that each file had, which the agent moved to a path with none
        self._known = list(commits_among(self.history, known).values())
        self._versions: dict[str, dict[str, None]] = {}  # the newest first
        self._problems: dict[tuple[str, str], dict[str, None]] = {}

    def filters(self, paths: Collection[str], *attributes: Attributes) -> dict[str, str]:
        """The filter of each path that has one. Of several sets of attributes, the first that names one decides."""
        named = [pair for each in reversed(attributes) for pair in each.filters(paths).items()]
        applying = {name for name in {name for _, name in named} if self.commands.applies(name)}
        return {path: name for path, name in named if name in applying}

    def in_history(self, blobs: Collection[tuple[str, str]]) -> set[tuple[str, str]]:
        """Of these pairs of a path and a blob, those that are in one of the user's commits."""
        answers = self.history.text("cat-file", "--batch-check=%(objectname)", feed=(blob for _, blob in blobs))
        present = set(answers.splitlines())
        self.find_versions({path for path, blob in blobs if blob in present})
        return {(path, blob) for path, blob in blobs if blob in self._versions.get(path, ())}

    def find_versions(self, paths: Collection[str]) -> None:
        """Looks up the blobs that the user's commits have at these paths. Many at once cost little more than one."""
        new = sorted(set(paths) - self._versions.keys()) if self._known else []
        for start in range(0, len(new), PATHS_AT_ONCE):
            some = new[start : start + PATHS_AT_ONCE]
            self._versions |= {path: {} for path in some}
            options = ("--stdin", "--full-history", "-m", "--root", "--raw", "-z", "--no-abbrev", "--no-renames")
            log = self.history.text("log", *options, "--format=", "--", *some, feed=self._known)
            for blob, path in re.findall(r":\d+ 100\d+ \w+ (\w+) \w\0([^\0]+)", log):
                self._versions.setdefault(path, {})[blob] = None

    def smudge(self, name: str, path: str, blob: str, into: Path) -> None:
        """Writes the content of one of the user's blobs to the file `into`. Raises FilterError."""
        self.commands.smudge(name, path, blob, self.scratch / "history" / "objects", into)

    def was_unreadable(self, name: str, path: str, blob: str) -> bool:
        """Whether this is a version of the user's that the sandbox's git could write only in its stored form."""
        if blob in self.readable or not self.in_history([(path, blob)]):
            return False
        try:
            self.smudge(name, path, blob, content := self.scratch / "compared")
        except FilterError:
            return False  # that is reported when the file is to be filtered
        return self.history.text("hash-object", "--no-filters", str(content)).strip() != blob

    def has_stored_lines(self, name: str, path: str, content: Path) -> bool:
        """Whether `content` has lines of a recent version's stored form, as after an edit or a merge of that form."""
        if not self.commands.hides_content(name):
            return False
        self.find_versions([path])
        lines = {line for line in read_regular_bytes(content).splitlines() if len(line.strip()) >= MIN_LINE_BYTES}
        for blob in islice((each for each in self._versions.get(path, ()) if each not in self.readable), MAX_VERSIONS):
            with suppress(FilterError, GitError):  # a partial clone may lack it, and then the agent did too
                if shared := lines.intersection(self.history.run("cat-file", "blob", blob).splitlines()):
                    self.smudge(name, path, blob, smudged := self.scratch / "compared")
                    if shared.difference(smudged.read_bytes().splitlines()):
                        return True
        return False

    @property
    def has_problems(self) -> bool:
        return bool(self._problems)

    def report(self, path: str, problem: str, hint: str) -> None:
        """Notes a problem, in whose text `{}` stands for the names of the files that have it."""
        self._problems.setdefault((problem, hint), {})[path] = None

    def report_lost_filter(self, path: str, name: str) -> None:
        problem = f"the session changed .gitattributes, so the filter {name} no longer covers {{}}"
        self.report(path, problem, "put that line back before you commit, or git stores the file as it is on disk")

    def report_move(self, path: str, name: str) -> None:
        self.moved[path] = name
        problem = f"the agent moved {{}} to where the filter {name} does not apply; any commits keep it filtered"
        self.report(path, problem, "add the new path to .gitattributes, or git takes the file as it is on disk")

    def report_blind_edit(self, path: str, name: str) -> None:
        problem = f"{{}} may be damaged: the agent changed a version that it saw only as the filter {name} stores it"
        self.report(path, problem, "check the file; `mur undo` puts back the one that you had")

    def warnings(self) -> Iterator[Notice]:
        for (problem, hint), paths in self._problems.items():
            more = f", and {len(paths) - MAX_NAMED} more" if len(paths) > MAX_NAMED else ""
            names = ", ".join(map(display_path, sorted(paths)[:MAX_NAMED])) + more
            yield Notice("warning", problem.replace("{}", names, 1), hint)


def has_signature(name: str, content: Path) -> bool:
    """Whether a file begins as this filter's stored form does. False if that is not known of the filter."""
    with content.open("rb") as file:
        return bool(start := signature(name)) and file.read(len(start)) == start
