"""`read_file`, `write_file`, `upload` and `download`."""

import io
import os
from contextlib import closing

import pytest

from murmur import MurError
from murmur.sandbox import transfer
from murmur.sandbox.file_records import Record
from murmur.sandbox.host_files import Extractor
from murmur_sandbox.programs.files import DATA, FILE, FOLDER, LINK
from tests.api.conftest import local_only, recorded


def listing(folder):
    def described(path):
        if path.is_symlink():
            return os.readlink(path)
        mode = path.stat().st_mode
        return mode & 0o755 if path.is_dir() else (path.read_bytes(), mode & 0o7700)

    return {str(path.relative_to(folder)): described(path) for path in folder.rglob("*")}


def test_text_bytes_and_open_files_are_written_read_back_and_recorded(box):
    contents = {"a/b/é.txt": "é\r\n", "/tmp/new/raw": b"\xff\0", "empty": "", "-n": io.StringIO("text")}
    for path, content in contents.items():
        box.write_file(path, content)
    assert [box.read_file(path) for path in contents] == ["é\r\n".encode(), b"\xff\0", b"", b"text"]
    assert b"Name:" in box.read_file("/proc/self/status")
    first, *_ = events = recorded(box).events("file_transfer")
    assert first.items() >= {"operation": "write", "path": "/workspace/a/b/é.txt", "files": 1, "size_bytes": 4}.items()
    assert [event["operation"] for event in events] == ["write"] * 4 + ["read"] * 5


def test_a_file_that_is_written_again_keeps_its_mode(box):
    box.exec("touch run; chmod 700 run")
    box.write_file("run", "#!/bin/sh\necho ran")
    assert box.exec(["./run"]).stdout == "ran\n"


def test_file_errors_are_the_usual_ones_name_the_file_and_are_recorded(box):
    box.exec("mkdir folder; echo x > locked; chmod 0 locked; mkfifo pipe; echo long > long")
    failures = [
        (lambda: box.read_file("absent"), FileNotFoundError, "absent"),
        (lambda: box.read_file("folder"), IsADirectoryError, "folder"),
        (lambda: box.read_file("locked"), PermissionError, "locked"),
        (lambda: box.read_file("pipe"), OSError, "Not a regular file: '/workspace/pipe'"),
        (lambda: box.read_file("/dev/zero"), OSError, "Not a regular file"),
        (lambda: box.read_file("long", max_bytes=4), OSError, "over max_bytes"),
        (lambda: box.write_file("folder", "x"), IsADirectoryError, "folder"),
        (lambda: box.write_file("locked", bytes(5 << 20)), PermissionError, "locked"),
        (lambda: box.write_file("long/below", "x"), NotADirectoryError, "long/below"),
        (lambda: box.write_file("/.murmur/trace.jsonl", "forged"), OSError, "Read-only file system"),
        (lambda: box.write_file("new/", "x"), IsADirectoryError, "new/"),
        (lambda: box.upload("absent", "x"), FileNotFoundError, "absent"),
        (lambda: box.download("absent", "made"), FileNotFoundError, "/workspace/absent"),
        (lambda: box.download(".", "made"), PermissionError, "locked"),
    ]
    for call, kind, words in failures:
        with pytest.raises(kind, match=words):
            call()
    assert [bool(event["error"]) for event in recorded(box).events("file_transfer")] == [True] * len(failures)
    assert box.exec("ls new").exit_code


def test_a_folder_goes_in_and_comes_back_whole(project, box):
    project.write("source/deep/er/ünï code.txt", "text")
    project.write(os.fsdecode(b"source/not \xff text\n"), os.urandom(700_000))
    project.write("source/run", "#!/bin/sh\necho ran").chmod(0o755)
    project.write("source/object", "fixed").chmod(0o444)
    (project.folder / "source/empty").mkdir(0o700)
    (project.folder / "source/deep/link").symlink_to("../run")
    for _ in range(2):  # the second time, over what is there
        box.upload("source", "a/copy")
        box.download("a/copy", "back/again")
        assert listing(project.folder / "back/again") == listing(project.folder / "source")
    assert box.exec(["a/copy/deep/link"]).stdout == "ran\n"
    assert {(event["files"], event["size_bytes"]) for event in recorded(box).events("file_transfer")} == {(4, 700_027)}

    box.upload("source/run", "/tmp/one")
    box.download("/tmp/one", "one")
    assert listing(project.folder)["one"] == (b"#!/bin/sh\necho ran", 0o700)


def test_a_planted_link_never_reaches_the_host(project, box, caplog):
    private = project.write("private/key", "the host's")
    box.exec(f"mkdir d; cd d; ln -s {private} key; ln -s ../private up; ln -s . here; ln -s here/.. sly; mkfifo pipe")
    box.exec("touch d/setuid; chmod 4755 d/setuid")
    with pytest.raises(FileNotFoundError):
        box.read_file("d/key")
    with pytest.raises(OSError, match="key"):
        box.write_file("d/key", "the sandbox's")
    box.download("d", "back")
    assert listing(project.folder / "back") == {"here": ".", "setuid": (b"", 0o700)}
    assert "not downloaded: 'key', 'pipe', 'sly', 'up'" in caplog.text
    assert private.read_text() == "the host's"


@pytest.mark.usefixtures("shared_disk")
def test_a_link_that_is_planted_in_the_workdir_redirects_no_upload_or_download(project, open_box):
    private = project.write("private/key", "the host's").parent
    project.write("work/data/file", "data")
    box = open_box(workdir="work")
    box.exec(f"ln -s {private} results; ln -s {private} data/inner; mkdir -p /tmp/d/inner; echo x > /tmp/d/inner/key")
    with pytest.raises(MurError, match="symbolic link"):
        box.download("/tmp/d/inner", "work/results")
    with pytest.raises(MurError, match="symbolic link"):
        box.upload("work/results/key", "/tmp/stolen")
    with pytest.raises(NotADirectoryError):
        box.download("/tmp/d", "work/data")
    box.upload("work/data", "/tmp/copy")
    assert box.exec("cat /tmp/copy/file /tmp/copy/inner/key").stdout == "data"
    assert listing(private) == {"key": (b"the host's", 0o600)}


@pytest.mark.usefixtures("shared_disk")
def test_a_copy_onto_or_into_itself_is_refused_and_loses_nothing(project, open_box):
    file = project.write("data/file", "kept")
    box = open_box(workdir=".")
    for call, target in ((box.upload, "data"), (box.download, "data"), (box.download, "data/inner")):
        with pytest.raises(OSError, match="is the sandbox's /workspace"):
            call("data", target)
    assert (file.read_text(), os.listdir(file.parent)) == ("kept", ["file"])
    box.upload("data", "data/inner")
    assert sorted(listing(file.parent)) == ["file", "inner", "inner/file"]


@pytest.mark.usefixtures("shared_disk")
def test_an_upload_that_reaches_its_source_by_a_mount_or_a_link_loses_nothing(project, open_box):
    file = project.write("data/file", content := os.urandom(5 << 20))
    project.scripted(sandbox={"mounts": [{"source": "data", "target": "/data", "writable": True}]})
    box = open_box(manifest=".")
    with pytest.raises(OSError, match="is the sandbox's /data"):
        box.upload("data", "/data")
    box.exec("ln -s /data /tmp/link")
    box.upload("data", "/tmp/link")
    assert (file.read_bytes() == content, os.listdir(file.parent)) == (True, ["file"])


def test_a_download_changes_no_record_protected_path_or_repository(project, open_box, caplog):
    kept = [project.write(name, "kept") for name in (".env", "app/.git/config")]
    other, box = open_box(), open_box()
    traces = [f"workdir/{each.session_id}/trace.jsonl" for each in (other, box)]
    for name in (*traces, ".env", "MURMUR.yaml", "app/.git/config", "app/.git/hooks/pre-commit", "new/.git/HEAD", "ok"):
        box.write_file(name, "forged")
    box.download(".", ".")
    box.download(f"workdir/{box.session_id}", box.trace.parent)
    files = (path for path in project.folder.rglob("*") if path.is_file() and "workspace" not in path.parts)
    assert {path.name for path in files if path.read_bytes() == b"forged"} == {"HEAD", "ok"}
    assert [path.read_text() for path in kept] == ["kept", "kept"]
    assert "as they were: '.env', 'MURMUR.yaml', 'app/.git', 'workdir'" in caplog.text


def test_the_current_folder_can_be_uploaded_though_the_sessions_are_recorded_in_it(project, open_box):
    project.write("logs/app.log", "mine")
    box, _ = open_box(), open_box()
    assert box.exec("ls -A").stdout == ""
    box.upload(".", ".")
    assert box.exec("find . -mindepth 1; cat logs/app.log").stdout == "./logs\n./logs/app.log\nmine"


@local_only
def test_a_transfer_that_a_command_has_stopped_is_an_error(box, monkeypatch):
    monkeypatch.setattr(transfer, "STALL_SECONDS", 1)
    box.exec("truncate -s 1G big")
    box.spawn("while :; do pkill -STOP -f '^python3 .*get-[f]ile'; done")
    with pytest.raises(MurError, match="stood still"):
        box.read_file("big")


def test_100_mib_pass_each_way_in_flat_memory(python):
    program = """
import filecmp, json, os, resource
from murmur import Sandbox

with open("large", "wb") as file:
    file.writelines(os.urandom(1 << 20) for _ in range(100))
with Sandbox(**json.loads(os.environ["WHERE"])) as box:
    box.write_file("small", "to load all that is needed")
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    box.upload("large", "one")
    with open("large", "rb") as file:
        box.write_file("two", file)
        file.seek(0)
        assert box.exec("cmp - one && cmp one two", input=file).exit_code == 0
    box.download("two", "back")
    cat = box.spawn("read _; cat one", max_output=1 << 20)
    cat.stdout.read(0)
    cat.stdin.close()
    assert sum(iter(lambda: len(cat.stdout.read(1 << 20)), 0)) == 100 << 20
    box.exec("rm one two")
assert filecmp.cmp("large", "back", shallow=False)
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) >> 10)
os.remove("large"), os.remove("back")
"""
    done = python.mur(program)
    assert (done.stderr, int(done.stdout) < 25) == ("", True)


@pytest.mark.parametrize(
    ("records", "problem"),
    [
        ([(FILE, "../outside", b"644")], "not safe"),
        ([(FILE, "/outside", b"644")], "not safe"),
        ([(FOLDER, "a", b""), (LINK, "link", b"a"), (FILE, "link/file", b"644")], "Not a directory"),
        ([(FILE, "file", b"644"), *[(DATA, "", bytes(10_000))] * 3], "workdir_max_bytes"),
        ([(FOLDER, str(number), b"") for number in range(9)], "workdir_max_bytes"),
    ],
)
def test_records_that_no_honest_sandbox_sends_are_refused_and_leave_no_file(tmp_path, records, problem):
    def extract():
        with closing(Extractor(tmp_path / "target", 30_000)) as extractor:
            for each in records:
                extractor.add(Record(*each))

    with pytest.raises((MurError, OSError), match=problem):
        extract()
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
