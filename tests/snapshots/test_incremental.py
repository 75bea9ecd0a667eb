"""A snapshot that builds on an earlier one holds just what a fresh one would."""

import os
import subprocess
import sys
import time

import pytest

from murmur.workspace.snapshots import scan, unchanged
from murmur.workspace.snapshots.scan import Rescan, Scan
from murmur.workspace.snapshots.store import open_store

TREE = """
git init -q; git init -q b/nested; echo '*.log' > .gitignore; echo '*.tmp' > a/.gitignore
for top in a b c; do for middle in x y; do
    mkdir -p $top/$middle/deep; echo 1 | tee $top/$middle/file $top/$middle/deep/file.log > $top/$middle/deep/file
done; done
mkdir b/nested/sub; touch b/nested/sub/file
"""
CHANGES = [
    "true",
    "echo 2 > a/x/deep/file; echo 2 > c/y/deep/file",
    "chmod 700 b/x/deep; touch c/x/deep/new",
    "mv c/y c/z; rm -r b/x/deep",
    "mv c ../outside; ln -s ../outside c",
    "git add -f c/x/deep/file.log",
    "echo file >> .gitignore",
    "echo file >> a/.gitignore",
    "rm .gitignore",
    "echo deep > .git/info/exclude",
    "echo file > b/nested/.git/info/exclude",
    "git init -q c/x",
    "echo '!file.log' > c/x/.gitignore",
    "echo deep > c/x/.gitignore",
    "rm c/x/file; mkdir -p c/x/file/sub; touch c/x/file/a.log c/x/file/sub/b.log",
    "mkdir c/x/.murmur; touch c/x/.murmur/file",
]


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """A small tree whose check for unchanged folders is still shared among three processes."""
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(scan, "SETTLED_NS", 0)
    monkeypatch.setattr(unchanged, "HEAD_START", 1)
    monkeypatch.setattr(os, "cpu_count", lambda: 3)
    (tmp_path / "project/a").mkdir(parents=True)
    change(tmp_path / "project", TREE)
    return tmp_path / "project"


def change(workdir, script):
    time.sleep(0.02)  # a file's times come from a clock that lags by a tick
    subprocess.run(["sh", "-ec", script], cwd=workdir, check=True)
    time.sleep(0.02)


def comparable(snapshot):
    return {prefix: (folder.listing, folder.ignored) for prefix, folder in snapshot.folders.items()}, snapshot.rules


@pytest.mark.parametrize("script", CHANGES)
def test_what_is_reused_is_what_a_full_walk_finds(workdir, script, monkeypatch):
    with open_store(workdir) as store:
        first = Scan(store, workdir, [".git"], None).take()
        change(workdir, script)
        later, last = Scan(store, workdir, [".git"], first).take(), Rescan(store, workdir, first).take()
        next_session = Scan(store, workdir, [".git"], last).take()
        monkeypatch.setattr(Scan, "_find_unchanged", lambda _: set())
        assert comparable(later) == comparable(next_session) == comparable(Scan(store, workdir, [".git"], None).take())
        assert comparable(last) == comparable(Rescan(store, workdir, first).take())


def test_a_path_that_is_newly_excluded_is_not_reused(workdir):
    with open_store(workdir) as store:
        later = Scan(store, workdir, ["c/x/file"], Scan(store, workdir, [], None).take()).take()
        assert set(store.listing(later, "c/x/")) == {"deep"}


@pytest.mark.parametrize("python", [sys.executable, "/bin/false", "/absent"])
def test_only_changed_folders_are_walked_and_a_worker_that_fails_hides_nothing(workdir, python, monkeypatch):
    with open_store(workdir) as store:
        first = Scan(store, workdir, [], None).take()
    change(workdir, "echo 2 > c/y/deep/file")
    monkeypatch.setattr(sys, "executable", python)
    keys = {prefix: folder.entries_key for prefix, folder in first.folders.items()}
    found = unchanged.unchanged_folders(str(workdir), keys, unless=set())
    assert "a/x/" in found
    assert "c/y/deep/" not in found
    if python not in ("/bin/false", "/absent"):
        assert first.folders.keys() - found == {"", "c/y/deep/"}
