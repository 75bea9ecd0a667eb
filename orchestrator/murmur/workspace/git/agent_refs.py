"""Reads the refs and objects that an agent left in its private git folder.

Git is never run there: only object ids and regular files are taken.
"""

import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from murmur.workspace.git.files import read_regular_text
from murmur.workspace.git.folder_setup import STASH_LOG
from murmur.workspace.git.program import GitError

DETACHED = "a detached HEAD"

_ID = "[0-9a-f]{40}(?:[0-9a-f]{24})?"
_OBJECTS = re.compile(r"objects/([0-9a-f]{2}/[0-9a-f]{38,62}|pack/[\w-]+\.pack)")
_HEADS = re.compile(r"(worktrees/[^/]+/)?HEAD")
_HEAD_LOGS = re.compile(r"(worktrees/[^/]+/)?logs/HEAD")


@dataclass(frozen=True)
class AgentRefs:
    """The HEAD, branch tips and stashes that an agent left.

    The ids are unchecked: they may name nothing, or no commit.
    """

    head: str | None
    head_label: str
    tips: dict[str, str]  # each id, and a label such as its branch's name; HEAD's comes first
    stashes: list[str]  # the newest first


def collect_agent_refs(private: Path, into: Path) -> AgentRefs:
    """Reads the refs in the git folder `private`, and hard-links its object files into the git folder `into`."""
    texts = {}
    for name, leaf, parent in _regular_files(private):
        if _OBJECTS.fullmatch(name):
            (into / name).parent.mkdir(exist_ok=True)
            os.link(leaf, into / name, src_dir_fd=parent, follow_symlinks=False)
            if not stat.S_ISREG((into / name).lstat().st_mode):
                raise GitError(f"{name} is still being changed")
        elif name.startswith("refs/") or name in ("packed-refs", STASH_LOG) or name.endswith("HEAD"):
            texts[name] = read_regular_text(leaf, parent)
        elif name.startswith("reftable/"):
            raise GitError("the agent changed the format of its refs")

    refs = {name: each for each, name in re.findall(f"^({_ID}) (refs/.+)$", texts.get("packed-refs", ""), re.M)}
    refs |= {name: text.strip() for name, text in texts.items() if re.fullmatch(_ID, text.strip())}
    branch = texts.get("HEAD", "").strip().removeprefix("ref: ")
    head, head_label = (refs["HEAD"], DETACHED) if "HEAD" in refs else (refs.get(branch), _short_name(branch))
    logged = re.findall(f"^{_ID} ({_ID}) ", texts.get(STASH_LOG, ""), re.M)
    stashes = [*reversed(logged), *filter(None, [refs.pop("refs/stash", None)])]

    labelled = [(head, head_label)] if head else []
    labelled += [(each, _short_name(name)) for name, each in sorted(refs.items()) if name.startswith("refs/")]
    labelled += [(each, DETACHED) for name, each in refs.items() if _HEADS.fullmatch(name)]
    for log in (text for name, text in texts.items() if _HEAD_LOGS.fullmatch(name)):
        left_behind = re.findall(f"^({_ID}) [^\t\n]*\tcheckout: moving from {_ID} ", log, re.M)
        labelled += [(each, DETACHED) for each in left_behind]
    tips: dict[str, str] = {}
    for each, label in labelled:
        tips.setdefault(each, label)
    return AgentRefs(head, head_label, tips, list(dict.fromkeys(stashes)))


def _short_name(ref: str) -> str:
    return ref.removeprefix("refs/").removeprefix("heads/")


def _regular_files(top: Path) -> Iterator[tuple[str, str, int]]:
    """Yields each regular file below `top`: its relative path, its name, and a descriptor of its folder."""

    def fail(error: OSError) -> None:
        raise error  # what cannot be read may hold commits

    for folder, _, leaves, parent in os.fwalk(top, onerror=fail):
        for leaf in leaves:
            if stat.S_ISREG(os.lstat(leaf, dir_fd=parent).st_mode):
                yield str(Path(folder, leaf).relative_to(top)), leaf, parent
