"""What an agent left in its private folder. Git is never run there: this takes ids and plain files, and no more."""

import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from murmur.workspace.git.private_files import STASH_LOG
from murmur.workspace.git.program import GitError
from murmur.workspace.gitfiles import read_plain

DETACHED = "a detached HEAD"

_ID = "[0-9a-f]{40}(?:[0-9a-f]{24})?"
_OBJECTS = re.compile(r"objects/([0-9a-f]{2}/[0-9a-f]{38,62}|pack/[\w-]+\.pack)")
_HEADS = re.compile(r"(worktrees/[^/]+/)?HEAD")
_HEAD_LOGS = re.compile(r"(worktrees/[^/]+/)?logs/HEAD")


@dataclass(frozen=True)
class AgentRefs:
    """The ids are claims: they may name nothing, or no commit."""

    head: str | None
    head_place: str
    tips: dict[str, str]  # where each was, in words; that of HEAD comes first
    stashes: list[str]  # the newest first


def take_remains(private: Path, into: Path) -> AgentRefs:
    """Links the object files into the git folder `into`."""
    texts = {}
    for name, leaf, parent in _plain_files(private):
        if _OBJECTS.fullmatch(name):
            (into / name).parent.mkdir(exist_ok=True)
            os.link(leaf, into / name, src_dir_fd=parent, follow_symlinks=False)
            if not stat.S_ISREG((into / name).lstat().st_mode):
                raise GitError(f"{name} is still being changed")
        elif name.startswith("refs/") or name in ("packed-refs", STASH_LOG) or name.endswith("HEAD"):
            texts[name] = read_plain(leaf, parent)
        elif name.startswith("reftable/"):
            raise GitError("the agent changed the format of its refs")

    refs = {name: each for each, name in re.findall(f"^({_ID}) (refs/.+)$", texts.get("packed-refs", ""), re.M)}
    refs |= {name: text.strip() for name, text in texts.items() if re.fullmatch(_ID, text.strip())}
    branch = texts.get("HEAD", "").strip().removeprefix("ref: ")
    head, head_place = (refs["HEAD"], DETACHED) if "HEAD" in refs else (refs.get(branch), _short(branch))
    logged = re.findall(f"^{_ID} ({_ID}) ", texts.get(STASH_LOG, ""), re.M)
    stashes = [*reversed(logged), *filter(None, [refs.pop("refs/stash", None)])]

    places = [(head, head_place)] if head else []
    places += [(each, _short(name)) for name, each in sorted(refs.items()) if name.startswith("refs/")]
    places += [(each, DETACHED) for name, each in refs.items() if _HEADS.fullmatch(name)]
    for log in (text for name, text in texts.items() if _HEAD_LOGS.fullmatch(name)):
        left_behind = re.findall(f"^({_ID}) [^\t\n]*\tcheckout: moving from {_ID} ", log, re.M)
        places += [(each, DETACHED) for each in left_behind]
    tips: dict[str, str] = {}
    for each, place in places:
        tips.setdefault(each, place)
    return AgentRefs(head, head_place, tips, list(dict.fromkeys(stashes)))


def _short(ref: str) -> str:
    return ref.removeprefix("refs/").removeprefix("heads/")


def _plain_files(top: Path) -> Iterator[tuple[str, str, int]]:
    """Each one's path from `top`, its name, and a descriptor of its folder."""

    def fail(error: OSError) -> None:
        raise error  # what cannot be read may hold commits

    for folder, _, leaves, parent in os.fwalk(top, onerror=fail):
        for leaf in leaves:
            if stat.S_ISREG(os.lstat(leaf, dir_fd=parent).st_mode):
                yield str(Path(folder, leaf).relative_to(top)), leaf, parent
