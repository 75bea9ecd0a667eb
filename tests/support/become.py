"""Run as root under `unshare --mount`: runs a command as another user, who has no privilege at all.

Python, the checkout and the test's folder may lie in folders that only root can enter. In this mount
namespace alone, each of those is replaced by an open one with the same contents.
"""

import grp
import os
import subprocess
import sys
from pathlib import Path


def open_up(folder):
    original = os.open(folder, os.O_RDONLY)
    names = [entry.name for entry in os.scandir(folder) if entry.is_dir(follow_symlinks=False)]
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "open", folder], check=True)
    for name in (name for name in names if any(path.is_relative_to(folder / name) for path in NEEDED)):
        (folder / name).mkdir()
        bind = ["mount", "--no-canonicalize", "--rbind", f"/proc/self/fd/{original}/{name}", folder / name]
        subprocess.run(bind, check=True, pass_fds=[original])


NEEDED = [Path(path).resolve() for path in (sys.base_prefix, sys.prefix, __file__, os.getcwd(), os.environ["HOME"])]
NEEDED += [Path(__file__).resolve().parents[2] / name for name in ("cli", "orchestrator", "sandbox", "images")]

if __name__ == "__main__":
    uid, here = int(sys.argv[1]), os.getcwd()
    for folder in sorted({parent for path in NEEDED for parent in path.parents}):
        if not folder.stat().st_mode & 0o001:
            open_up(folder)
    os.chdir(here)
    os.setgroups([group.gr_gid for group in grp.getgrall() if group.gr_name == "docker"])
    os.setgid(uid)
    os.setuid(uid)
    os.execv(sys.argv[2], sys.argv[2:])
