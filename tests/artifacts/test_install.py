import stat
import struct
import zipfile

import pytest

from murmur.placeholders import Placeholders
from tests.artifacts.samples import (
    ELSEWHERE,
    HERE,
    declare,
    fails,
    install,
    pins,
    sha256,
    state,
    stored,
    succeeds,
    tool,
    wasm,
    write_lock,
    zipped,
)


def with_link():
    link = zipfile.ZipInfo("lib")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    return tool("bad", files={link: "../outside"})


def with_huge_expansion():
    return tool("bad", files={f"zeros/{index}": bytes(1 << 20) for index in range(257)})


def with_understated_size():
    data = bytearray(tool("bad", files={"zeros": bytes(1 << 20)}))
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, 10)
    return bytes(data)


def test_built_ins_need_no_network_no_store_and_no_lock(project, github):
    drivers = [f"murmur-driver-{name}" for name in ("anthropic", "openai", "deepseek", "script")]
    hooks = [f"murmur-hook-{name}" for name in ("compact", "memory", "grafana")]
    names = [*drivers, *hooks, "murmur-tool-editor", "murmur-tool-request-input"]
    declare(project, *({"name": name, "version": "0.3.9", "runtime": name.split("-")[1]} for name in names))
    assert succeeds(project, "install").stdout.splitlines() == [f"{name} is built in" for name in names]
    assert install(project, wasm("murmur-tool-editor")).stdout == "murmur-tool-editor is built in\n"
    assert (state(project), github.requests) == ({}, [])


def test_list_shows_each_store(project):
    install(project, tool("guard", runtime="hook"))
    succeeds(project, "publish", project.write(f"count-1.10.0-{HERE}.mur.zip", tool(version="1.10.0")))
    install(project, tool(version="1.9.0"), "-g")

    def table(*flags):
        return [line.split() for line in succeeds(project, "list", *flags).stdout.splitlines()]

    assert table() == [["NAME", "VERSION", "RUNTIME", "PLATFORM"], ["guard", "1.0.0", "hook", "any"]]
    assert table("-g")[1:] == [["count", "1.9.0", "tool", "any"], ["count", "1.10.0", "tool", HERE]]
    assert [row[-1] for row in table("--all")] == ["SCOPE", "project", "global", "global"]
    assert list(pins(project)) == ["guard"]
    assert succeeds(project, "install", "count").stdout == "Installed count@1.10.0\n"


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: tool("bad", files={"../outside": "x"}), "not safe"),
        (lambda: tool("bad", files={"/outside": "x"}), "not safe"),
        (lambda: tool("bad", files={"..\\outside": "x"}), "not safe"),
        (lambda: tool("bad", files={"bin/bad/below": "x"}), "twice"),
        (with_link, "is a link"),
        (with_huge_expansion, "expands too far"),
        (with_understated_size, "not a sound zip"),
        (lambda: tool("bad")[:-30], "not a sound zip"),
        (lambda: zipped({"murmur.yaml": "name: bad"}, zipfile.ZIP_BZIP2), "other than deflate"),
        (lambda: zipped({"bad/murmur.yaml": "name: bad"}), "no murmur.yaml at its root"),
    ],
)
def test_an_unsafe_archive_is_refused_and_changes_nothing(project, make, reason):
    install(project, tool())
    before = state(project)
    assert reason in fails(project, "E-REG-002", "install", project.write("bad.mur.zip", make()))
    assert state(project) == before


@pytest.mark.parametrize(
    ("name", "archive", "code", "text"),
    [
        ("a.mur.zip", zipped({"murmur.yaml": "version: 1\nname: ../up\n"}), "E-BLD-001", "a.mur.zip/murmur.yaml:2"),
        ("a.mur.zip", tool(version="../up"), "E-MAN-003", "is not a version"),
        ("a.mur.zip", wasm("lint"), "E-RUN-008", "lint@1.0.0 is WASM"),
        (f"a-{ELSEWHERE}.mur.zip", tool(), "E-REG-002", f"is for {ELSEWHERE}"),
    ],
    ids=["name", "version", "wasm", "platform"],
)
def test_an_archive_that_cannot_be_used_here_is_refused(project, name, archive, code, text):
    assert text in fails(project, code, "install", project.write(name, archive))
    assert state(project) == {}


@pytest.mark.parametrize(
    ("reference", "code"),
    [("count@latest", "E-REG-004"), ("count@1.0.0", "E-REG-001"), ("github:a/b", "E-MAN-003"), ("./a", "E-IO-001")],
)
def test_a_bad_reference_gets_a_hint(project, reference, code):
    assert "hint: " in fails(project, code, "install", reference)


def test_one_missing_artifact_stops_the_whole_install(project):
    install(project, tool(), "-g")
    before = state(project)
    declare(project, "count", "absent")
    assert "murmur.yaml:6: artifacts[1]: absent@1.0.0" in fails(project, "E-REG-001", "install")
    assert state(project) == before


def test_installs_at_once_all_reach_the_lock(project):
    names = ["a", "b", "c", "d"]
    running = [project.start("install", project.write(f"{name}.mur.zip", tool(name))) for name in names]
    assert [process.wait(60) for process in running] == [0] * 4
    assert list(pins(project)) == names


def test_a_new_version_moves_the_pin_but_new_contents_conflict(project):
    declare(project, "count")
    install(project, tool())
    before = state(project)
    fails(project, "E-REG-005", "install", project.write("b.mur.zip", tool(description="changed")))
    assert state(project) == before
    assert "the manifest declares 1.0.0" in install(project, tool(version="2.0.0")).stderr
    assert pins(project)["count"][0] == "2.0.0"


def test_a_lock_of_version_1_is_obeyed_and_its_pins_are_kept(project):
    write_lock(project, {"wasm": sha256(tool())}, lock_version=1)
    fails(project, "E-REG-005", "install", project.write("b.mur.zip", tool(description="changed")))
    install(project, tool("other"))
    assert pins(project)["count"] == ("1.0.0", {"any": sha256(tool())})


def test_a_damaged_copy_is_repaired(project):
    install(project, tool(), "-g")
    declare(project, "count")
    succeeds(project, "install")
    stored(project.folder).write_bytes(b"damaged")
    assert succeeds(project, "install").stdout == "Installed count@1.0.0\n"
    assert succeeds(project, "install").stdout == "count@1.0.0 is already installed\n"
    assert stored(project.folder).read_bytes() == tool()


def test_a_link_in_the_projects_store_is_not_written_through(project, tmp_path):
    precious = tmp_path / "elsewhere/1.0.0/precious"
    precious.mkdir(parents=True)
    project.write(".murmur/artifacts/.keep", "").with_name("count").symlink_to(tmp_path / "elsewhere")
    assert "symbolic link" in fails(project, "E-IO-003", "install", project.write("a.mur.zip", tool()))
    assert precious.exists()


def test_the_lock_waits_for_a_session_that_holds_its_place(project):
    session = Placeholders()
    for name in ("murmur.lock", ".murmur"):
        session.hold(project.folder / name)
    assert "a running session" in fails(project, "E-RUN-003", "install", project.write("a.mur.zip", tool()))
    assert not any((project.folder / ".murmur").iterdir())
    session.release()

    (project.folder / "murmur.lock").mkdir(0o1755)  # as a session that crashed leaves it
    install(project, tool())
    assert list(pins(project)) == ["count"]
