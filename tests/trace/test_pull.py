"""`mur trace pull` from a server that sends what it should not. tests/serve/test_records.py has real ones."""

import gzip
import io
import json
import tarfile
from contextlib import closing
from urllib.parse import parse_qs, urlsplit

import pytest

from murmur.serve.records.client import PullError, RecordsClient
from murmur.trace.archive import pack
from tests.support.servers import Web, free_port

IDS = [f"ses_{number:032x}" for number in range(1, 4)]


def header(name, size=0, kind=tarfile.REGTYPE):
    entry = tarfile.TarInfo(name)
    entry.size, entry.type, entry.linkname = size, kind, "/"
    return entry.tobuf(tarfile.GNU_FORMAT)


def archive(*blocks):
    return gzip.compress(b"".join(blocks) + bytes(1024))


TRACE = header("trace.jsonl", 3) + b"{}\n".ljust(512, b"\0")
SOUND = archive(TRACE)


class Records(Web):
    """Gives `server.archives` by id, and lists them two at a time, unless it has a `server.page`."""

    def serve_records(self, session_id):
        self.answer(body=self.server.archives[session_id])

    def serve_hello(self, _):
        (after,) = parse_qs(urlsplit(self.path).query)["after"]
        later = [each for each in self.server.archives if each > after]
        page = {"sessions": later[:2], "more": len(later) > 2, "complete": True}
        self.answer(body=json.dumps(getattr(self.server, "page", page)).encode())


@pytest.fixture
def remote(serve):
    server = serve(Records)
    with closing(RecordsClient(f"127.0.0.1:{server.port}", None)) as server.client:
        yield server


def test_a_damaged_record_is_reported_and_the_others_are_pulled(project, remote):
    remote.archives = dict(zip(IDS, [SOUND, archive(header("\x1b[2J")), SOUND], strict=True))

    done = project.mur("trace", "pull", remote.client.url)

    assert done.returncode == 1
    assert f"E-SRV-003]: the archive of {IDS[1]}" in done.stderr
    assert "\x1b" not in done.stderr
    assert sorted(path.name for path in (project.folder / "workdir").iterdir()) == [IDS[0], IDS[2]]


BAD_ARCHIVES = {
    "upward": (archive(TRACE, header("../beside")), "not a plain file of a record"),
    "through blobs": (archive(TRACE, header("blobs/../../beside")), "not a plain file of a record"),
    "another file": (archive(TRACE, header("logs/caller.json")), "not a plain file of a record"),
    "link": (archive(header("trace.jsonl", kind=tarfile.SYMTYPE)), "not a plain file of a record"),
    "hard link": (archive(header("trace.jsonl", kind=tarfile.LNKTYPE)), "not a plain file of a record"),
    "vast header": (archive(header("trace.jsonl", 1 << 33, tarfile.XHDTYPE)), "not a plain file of a record"),
    "vast file": (archive(header("trace.jsonl", 1 << 40)), "expands to over"),
    "twice": (archive(TRACE, TRACE), "holds a file twice"),
    "no trace": (archive(), "has no trace.jsonl"),
    "endless": (archive(TRACE, bytes(2 << 20)), "goes on after its end"),
    "cut": (SOUND[:-4], "is damaged"),
    "wrong checksum": (SOUND[:-8] + bytes(4) + SOUND[-4:], "is damaged"),
    "a page": (b"<html>", "is damaged"),
}


@pytest.mark.parametrize("name", BAD_ARCHIVES)
def test_an_archive_that_is_not_a_record_leaves_nothing(remote, tmp_path, name):
    content, said = BAD_ARCHIVES[name]
    remote.archives = {IDS[0]: content}

    with pytest.raises(PullError, match=said):
        remote.client.pull(IDS[0], tmp_path / "sessions")

    assert list(tmp_path.rglob("*")) == [tmp_path / "sessions"]


@pytest.mark.parametrize(
    "page",
    [
        [],
        {"sessions": ["ses_/../../x"], "more": False},
        {"sessions": IDS, "more": True},
        {"sessions": [], "more": True},
    ],
    ids=["another form", "a path", "the same for ever", "nothing for ever"],
)
def test_a_list_that_is_not_one_of_sessions_is_refused(remote, page):
    remote.archives, remote.page = {}, page and page | {"complete": True}

    with pytest.raises(PullError, match="does not list records"):
        remote.client.listing()


def test_a_server_that_is_away_is_an_error(project):
    done = project.mur("trace", "pull", f"127.0.0.1:{free_port()}")

    assert (done.returncode, "E-SRV-003]: cannot reach" in done.stderr) == (1, True)


@pytest.mark.parametrize("name", ["trace.jsonl", "blobs", f"blobs/{'a' * 64}", "logs", "logs/seal.jsonl"])
def test_a_record_is_never_packed_through_a_link(tmp_path, name):
    for top in ("session", "private"):
        for file in (tmp_path / top / each for each in ("trace.jsonl", f"blobs/{'a' * 64}", "logs/seal.jsonl")):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(top)
    (tmp_path / "session" / name).rename(tmp_path / "moved")
    (tmp_path / "session" / name).symlink_to(tmp_path / "private" / name)

    with pytest.raises(OSError, match=r"not a plain file|Not a directory|symbolic links"):
        pack(tmp_path / "session", io.BytesIO())
