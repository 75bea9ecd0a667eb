"""The corners of snapshots and undo. A shell in a temporary folder plays the capsule."""

import shutil
import subprocess
import time
from contextlib import contextmanager

import pytest

from murmur.errors import MurError
from murmur.ids import new_id
from murmur.workspace.snapshots import restore, scan
from murmur.workspace.snapshots.history import list_orphans, open_history, remove_orphans, take_first, take_last
from murmur.workspace.snapshots.undo import undo
from tests.support.folders import contents, git


class Folder:
    """A workdir in which a shell script stands for each session."""

    def __init__(self, path):
        self.path = path
        path.mkdir(exist_ok=True)

    def sh(self, script):
        time.sleep(0.02)  # a file's times come from a clock that lags by a tick
        subprocess.run(["sh", "-ec", script], cwd=self.path, check=True)

    @contextmanager
    def snapshotted(self):
        self.id = session_id = new_id("ses")
        (self.path / ".murmur" / session_id).mkdir(parents=True)
        self.skipped = take_first(self.path, session_id, [".git", ".murmur"])
        yield
        self.changes = take_last(self.path, session_id)

    def session(self, script):
        """The paths whose changes were stored."""
        with self.snapshotted():
            self.sh(script)
        return [change.path for change in self.changes if change.is_kept]

    def undo(self, **options):
        with open_history(self.path, self.id) as history:
            return undo(history, **options)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return Folder(tmp_path / "project")


@pytest.mark.parametrize(
    "commands",
    [
        ["init", "add -f out/deep/kept a.log"],
        ["init", "add -f out/deep/kept a.log", "update-index --index-version 4"],
        ["init", "add -f out/deep/kept", "update-index --split-index", "add -f -N a.log"],
        ["init --object-format=sha256 --separate-git-dir ../elsewhere", "add -f out/deep/kept a.log"],
    ],
)
def test_what_a_repository_tracks_is_kept_though_it_is_ignored(folder, commands):
    folder.sh("mkdir -p out/deep; printf 'out/\\n*.log\\n' > .gitignore; touch out/deep/kept out/deep/not a.log b.log")
    git(folder.path, *commands)
    assert folder.session("echo x | tee out/deep/* *.log >/dev/null") == ["a.log", "out/deep/kept"]


def test_rules_are_those_of_git_as_they_were_at_the_start(folder):
    git(folder.path, "init", "init app/nested")
    folder.sh(r"""printf '*.log\r\n!\n/app/top\n.envrc\n' > .gitignore; echo mine > .git/info/exclude
        mkdir ../home; printf '[core]\n\texcludesFile = ~/all\n' > ../home/.gitconfig; echo '*.swp' > ~/all
        mkdir app/sub; echo '!kept.log' > app/sub/.gitignore; echo '*.tmp' > app/nested/.gitignore
        git -C app/nested config core.fsmonitor 'touch ../../ran'""")
    changed = Folder(folder.path / "app").session("""touch a.log a.swp top mine .envrc sub/top sub/kept.log 'b.log
' nested/a.log nested/a.tmp; mkdir new; echo '*' > new/.gitignore; touch new/file""")
    assert changed == [
        ".envrc",
        "b.log\n",
        "nested/a.log",
        "new",
        "new/.gitignore",
        "new/file",
        "sub/kept.log",
        "sub/top",
    ]
    assert not (folder.path / "ran").exists()


def test_an_ignored_file_under_a_new_name_is_never_deleted(folder):
    folder.sh("mkdir build cache src; printf 'build\\ncache\\n*.key' > .gitignore; touch src/a src/b.key")
    folder.sh("for name in build/big cache/one secret.key plain; do echo $name > $name; done")
    folder.session(
        "mv build dist; mv cache/one one; mv secret.key leak; mv src lib; mv plain renamed; touch -d 2001-01-01 old"
    )
    assert set(folder.undo().spared) == {"dist", "one", "leak", "lib"}
    names = {".gitignore", "cache", "dist", "dist/big", "one", "leak", "lib", "lib/b.key", "src", "src/a", "plain"}
    assert set(contents(folder.path)) == names


def test_undo_changes_nothing_when_it_would_lose_or_go_through_something(folder, tmp_path):
    folder.sh("mkdir sub; echo '*.key' > .gitignore; touch sub/file other; echo 1 > a.key")
    folder.session("rm sub/file; mv a.key other")
    folder.sh(f"rmdir sub; ln -s {tmp_path} sub")
    was = contents(folder.path)
    with pytest.raises(MurError) as refused:
        folder.undo(force=True)
    assert refused.value.message.endswith(":\n  other\n  sub")
    assert contents(folder.path) == was
    assert not (tmp_path / "file").exists()


def test_later_work_survives_an_undo_and_a_redo(folder):
    folder.sh("echo 1 > file; ln file twin")
    folder.session("mkdir new; touch new/theirs; rm file; ln twin file; echo 2 > file")
    folder.sh("touch new/mine later")
    assert list(folder.undo().spared) == ["new"]
    assert not folder.undo().steps
    assert {name: data for name, (_, data) in contents(folder.path).items()} == {
        **dict.fromkeys(["file", "twin"], b"1\n"),
        "new": None,
        "new/mine": b"",
        "later": b"",
    }
    folder.sh("echo 3 > file")
    with pytest.raises(MurError) as refused:
        folder.undo(redo=True)
    assert refused.value.message.endswith("edited later:\n  file")
    folder.undo(redo=True, force=True)
    folder.undo()
    assert (folder.path / "file").read_text() == "3\n"


def test_an_undo_that_was_cut_short_can_be_finished_and_redone(folder, monkeypatch):
    folder.sh("echo 1 | tee a b > c")
    before = contents(folder.path)
    folder.session("echo 2 | tee a b c > d")
    after, replace = contents(folder.path), restore._replace

    def fill_up(store, parent, name, entry):
        if name == "b":
            raise OSError(28, "No space left on device")
        replace(store, parent, name, entry)

    with monkeypatch.context() as patched, pytest.raises(MurError, match="b: no space left"):  # noqa: PT012
        patched.setattr(restore, "_replace", fill_up)
        folder.undo()
    folder.undo()
    assert contents(folder.path) == before
    folder.undo(redo=True)
    assert contents(folder.path) == after


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(folder, monkeypatch):
    monkeypatch.setattr(scan, "SETTLED_NS", 0)
    folder.sh("mkdir sub; echo 1 > sub/file; touch -d 2001-01-01 sub/file")
    assert folder.session("touch -d 2001-01-01 sub/file") == []
    assert folder.session("echo 2 > sub/file; touch -d 2001-01-01 sub/file") == ["sub/file"]


def test_what_is_too_large_or_too_deep_is_named_and_left_alone(folder):
    folder.sh(f"truncate -s 2G huge; mkdir -p {'d/' * 140}")
    folder.session("echo small > huge")
    assert folder.skipped == {"huge": "over 1 GiB", "d/" * 129: "over 128 folders deep"}
    assert list(folder.undo().spared) == ["huge"]
    assert (folder.path / "huge").exists()


def test_sessions_that_overlap_are_undone_only_when_forced(folder):
    with folder.snapshotted():
        folder.session("touch file")
    with pytest.raises(MurError, match="ran at the same time as ses_"):
        folder.undo()
    assert len(folder.undo(force=True).steps) == 1


def test_only_the_snapshots_of_sessions_that_are_gone_are_removed(folder, tmp_path):
    folder.session("echo 1 > file")
    shutil.rmtree(gone := folder.path / ".murmur" / folder.id)
    folder.session("echo 2 > file")
    folder.sh("echo 3 > file")
    folder.undo(force=True)
    assert list_orphans() == [gone] == remove_orphans()
    folder.undo(redo=True)
    assert (folder.path / "file").read_text() == "3\n"
    shutil.rmtree(folder.path)
    assert len(remove_orphans()) == 1
    assert not list((tmp_path / "home" / ".murmur" / "snapshots").iterdir())
