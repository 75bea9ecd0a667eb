"""What a keeper's answer can do to the host's folder, when the keeper says whatever a sandbox would like."""

import os
import stat
from contextlib import closing

import pytest

from murmur.errors import MurError
from murmur.sandbox.file_records import Record
from murmur.sandbox.storage.changes import ChangeWriter
from murmur_sandbox.programs.files import DATA, ERROR, FILE, FOLDER, LINK
from murmur_sandbox.programs.storage import REMOVED
from murmur_sandbox.programs.tree import HARD_LINK, Tree


@pytest.fixture
def work(tmp_path):
    for name in ("work/logs/trace.jsonl", "work/file", "outside/file"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("mine")
    return tmp_path / "work"


def receive(work, *records, is_whole=True):
    tree = Tree({b"0": bytes(work), b"1": bytes(work.parent / "outside")}.__getitem__)
    with closing(ChangeWriter(tree, ["0"], ["0/logs/trace.jsonl"], (), 1 << 20)) as writer:
        for each in records:
            writer.add(Record(*each))
        if is_whole:
            writer.finish()


def file(name, mode=b"644 0"):
    return (FILE, name, mode), (DATA, "", b"theirs")


def contents(work):
    files = (os.path.join(folder, name) for folder, _, names in os.walk(work.parent) for name in names)
    return {os.path.relpath(path, work.parent): open(path).read() for path in files if not os.path.islink(path)}


@pytest.mark.parametrize(
    "records",
    [
        file("0/logs/trace.jsonl"),
        file("0/LOGS/Trace.jsonl"),
        file("0/logs/trace.jsonl/below"),
        file("1/file"),
        file("7/file"),
        file("0"),
        [(REMOVED, "0/logs/trace.jsonl", b""), (REMOVED, "0/logs", b""), (REMOVED, "1/file", b"")],
        [(LINK, "0/logs", b"../outside")],
        [(LINK, "0/link", b"../outside"), (REMOVED, "0/link/file", b"")],
        [*file("0/file"), (ERROR, "0/file", b"EIO")],
    ],
)
def test_nothing_changes_that_the_sandbox_could_not_write_to(work, records):
    before = contents(work)
    receive(work, *records)
    assert contents(work) == before


def test_no_link_is_followed_and_no_setuid_bit_is_set(work):
    receive(
        work,
        (LINK, "0/a", b"../outside"),
        *file("0/a/file", b"6777 0"),
        (LINK, "0/b", b"../outside/file"),
        *file("0/b"),
    )
    assert contents(work).items() >= {"outside/file": "mine", "work/a/file": "theirs", "work/b": "theirs"}.items()
    assert stat.S_IMODE((work / "a/file").stat().st_mode) == 0o777


@pytest.mark.parametrize(
    "records",
    [
        file("0/../outside/file"),
        file("/0/file"),
        file("0/new", b"rwx"),
        [(HARD_LINK, "0/new", b"1/file")],
        [(FILE, "0/file", b"644 0"), *[(DATA, "", bytes(1 << 18))] * 5],
        [(FOLDER, "0/logs", b"755")] * 300,
    ],
)
def test_a_malformed_answer_or_one_that_is_too_long_is_refused(work, records):
    before = contents(work)
    with pytest.raises(MurError, match="broke the protocol"):
        receive(work, *records)
    assert contents(work) == before


@pytest.mark.parametrize("records", [file("0/logs/new"), file("0/logs/deep/new"), [(REMOVED, "0/logs/old", b"")]])
def test_a_read_only_folder_keeps_its_mode_when_its_contents_change(work, records):
    (work / "logs/old").touch()
    (work / "logs").chmod(0o555)
    before = contents(work)
    receive(work, *records)
    assert (contents(work) != before, stat.S_IMODE((work / "logs").stat().st_mode)) == (True, 0o555)


def test_an_answer_that_is_cut_short_removes_nothing_and_leaves_no_part_of_a_file(work):
    before = contents(work)
    receive(work, (REMOVED, "0/file", b""), *file("0/renamed"), is_whole=False)
    assert contents(work) == before
