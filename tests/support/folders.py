"""Folders as a user has them."""

import os
import shlex
import stat
import subprocess


def git(folder, *commands, **options):
    """Runs each with none of this machine's settings. Returns what the last one printed."""
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    settings = ["-c", "user.name=A", "-c", "user.email=a@example.test", "-c", "safe.directory=*"]
    for command in commands:
        arguments = ["git", *settings, *shlex.split(command)]
        done = subprocess.run(arguments, cwd=folder, env=env, capture_output=True, **options)
        assert done.returncode == 0, done.stderr
    return done.stdout.decode(errors="replace")


def contents(folder, prefix=""):
    """The mode and the bytes or target of everything in it, but for its own `.git` and `.murmur`."""
    found = {}
    for path in folder.iterdir():
        name, mode = prefix + path.name, path.lstat().st_mode
        if name in (".git", ".murmur"):
            continue
        if stat.S_ISLNK(mode):
            found[name] = (mode, os.readlink(path))
            continue
        if is_locked := not os.access(path, os.R_OK):
            path.chmod(0o700)
        found[name] = (mode, path.read_bytes() if stat.S_ISREG(mode) else None)
        found |= contents(path, f"{name}/") if stat.S_ISDIR(mode) else {}
        if is_locked:
            path.chmod(stat.S_IMODE(mode))
    return found
