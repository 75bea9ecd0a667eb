"""`sandbox.hide`: the paths that its patterns match, and the patterns that a project is likely to want."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from murmur.errors import Notice
from murmur.locations import PROJECT_FOLDER, SESSIONS_FOLDER
from murmur.manifest.capsule import Capsule
from murmur.manifest.variables import ENV_FILE
from murmur.text import shorten
from murmur.workspace.git.files import DOT_GIT

HIDE_KEY = ("sandbox", "hide")
MAX_HIDDEN = 500  # each is a mount, and so is each folder above it

_NEVER_SEARCHED = (DOT_GIT, f"/{PROJECT_FOLDER}", f"/{SESSIONS_FOLDER}")
_PACKAGE_FOLDERS = ("node_modules", "site-packages", PROJECT_FOLDER)
_EXAMPLE = re.compile(r"\.(example|sample|template|tmpl|tpl|dist|defaults?|schema)s?(\.|$)", re.IGNORECASE)


def hidden_matches(capsule: Capsule, tops: Iterable[Path], skipped: Iterable[str] = ()) -> list[Path]:
    """The paths that `sandbox.hide` matches from each of these folders. Raises MurError if there are too many.

    `skipped` holds relative paths that need no search.
    """
    if not capsule.manifest.sandbox.hide:
        return []

    from murmur.patterns import Patterns

    patterns, names = Patterns(capsule.manifest.sandbox.hide), {*_NEVER_SEARCHED, *(f"/{name}" for name in skipped)}
    found = {path for top in set(tops) for path in islice(patterns.find(top, names), MAX_HIDDEN + 1)}
    if len(found) > MAX_HIDDEN:
        problem = f"matches over {MAX_HIDDEN} paths, such as {max(found)}"
        hint = "name the folders that hold them, or leave some out with a pattern such as `!node_modules/**`"
        raise capsule.error("E-CAP-002", HIDE_KEY, problem, hint)
    return sorted(found)


def tracked_warnings(capsule: Capsule, root: Path, hidden: Iterable[Path]) -> Iterator[Notice]:
    """Warns of the hidden paths that the repository at `root` tracks, since the agent can read its commits."""
    if not capsule.manifest.sandbox.hide or not os.path.lexists(root / DOT_GIT):
        return

    from murmur.workspace.git.index import GitIndex

    index, matches = GitIndex(root), sorted({path for path in hidden if root in path.parents})
    if tracked := [str(path.relative_to(root)) for path in matches if index.tracks(str(path))]:
        problem = f"git's history still shows {shorten(', '.join(tracked), 500)}"
        yield capsule.warning(HIDE_KEY, problem, "a secret that has been committed should be changed")


def untracked_env_files(folder: Path) -> list[str]:
    """Patterns for the `.env.*` files in a project that git does not track, and for a `.env` in a subfolder.

    With no repository to ask, a name such as `.env.example` is taken to hold no secret.
    """
    from murmur.patterns import Patterns, literal

    folder = folder.resolve()
    patterns = Patterns([ENV_FILE, f"{ENV_FILE}.*", f"!/{ENV_FILE}"])
    files = [path for path in patterns.find(folder, {*_NEVER_SEARCHED, *_PACKAGE_FOLDERS}) if not os.path.isdir(path)]
    public = set(_public(files))
    # A bare name matches at any depth, so it needs a slash where that would hide a file that should be seen.
    taken = {path.name for path in public}
    return [
        ("/" if path.parent == folder and path.name in taken else "") + literal(str(path.relative_to(folder)))
        for path in sorted(set(files) - public, key=lambda path: (len(path.parts), path))
    ]


def _public(files: list[Path]) -> Iterator[Path]:
    """The files that their nearest repository tracks, or that are examples outside any repository."""
    from murmur.workspace.git.index import GitIndex

    repositories: dict[Path, GitIndex] = {}
    for path in files:
        if repository := GitIndex.around(path):
            if repositories.setdefault(repository.top, repository).tracks(str(path)):
                yield path
        elif _EXAMPLE.search(path.name):
            yield path
