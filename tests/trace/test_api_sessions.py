"""`mur trace` on sessions that `murmur.Sandbox` recorded in a real sandbox."""

import json
import re
import subprocess
import sys

import pytest

from tests.support.project import Project
from tests.support.tempo import Tempo
from tests.support.traces import Written, printed, section
from tests.telemetry.recordings import export

FIRST = """
sandbox.exec("true")
"""
SECOND = """
sandbox.write_file("a.txt", "hello")
sandbox.upload("src", "src")
sandbox.expose(8000)
sandbox.exec("exit 3")
with contextlib.suppress(FileNotFoundError):
    sandbox.read_file("absent")
"""
TRANSFERS = [
    "write  /workspace/a.txt  TIME  5 B  ✓",
    "upload  /workspace/src  TIME  2 files, 3.0 kB  ✓",
    "read  /workspace/absent  TIME  ✗ No such file or directory",
]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A session with one command, and then one with transfers, a port and two failures."""
    project = Project(tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("home"))
    project.use_engine("bubblewrap")
    project.write("src/a", "a" * 1000)
    project.write("src/b", "b" * 2000)
    for calls in (FIRST, SECOND):
        program = "import contextlib, murmur\nwith murmur.Sandbox() as sandbox:" + calls.replace("\n", "\n    ")
        subprocess.run([sys.executable, "-c", program], cwd=project.folder, env=project.env, check=True)
    return project


def untimed(output):
    return re.sub(r"\b(\d+ms|\d+\.\ds)\b", "TIME", output)


def test_steps_describes_each_transfer_port_and_command(recorded):
    session = recorded.sessions()[1]
    title, _, _, *rows = untimed(printed(recorded, "steps")).splitlines()
    assert title == f"Session {session.id}  (1 command, 3 file transfers)"
    assert rows == [
        f"  file_transfer {TRANSFERS[0]}",
        f"  file_transfer {TRANSFERS[1]}",
        f"  port_exposed  8000 → host port {session.event('port_exposed')['host_port']}",
        f"  shell         {session.event('shell')['binary']}  exit 3  TIME  exit 3",
        f"  file_transfer {TRANSFERS[2]}",
    ]


def test_show_lists_transfers_and_ports_and_has_no_section_about_a_model(recorded):
    output = untimed(printed(recorded, "show"))
    assert re.findall(r"(?m)^── (.+?) ─", output) == ["Session", "Shell calls", "File transfers", "Ports"]
    assert section(output, "File transfers") == [
        "count:      3  (2 ok, 1 error)  success 66.7%",
        "latency:    avg TIME",
        "size:       3.0 kB",
        *(f"  {row}" for row in TRANSFERS),
    ]
    host_port = recorded.sessions()[1].event("port_exposed")["host_port"]
    assert section(output, "Ports") == [f"8000 → host port {host_port}"]


def test_list_has_both_sessions_and_its_json_counts_transfers_where_there_are_some(recorded):
    assert [row.split()[4:6] for row in printed(recorded, "list").splitlines()[2:]] == [["sandbox", "ok"]] * 2
    second, first = json.loads(printed(recorded, "list", "--json"))
    assert second["file_transfers"].items() >= {"count": 3, "ok": 2, "failed": 1, "size_bytes": 3005}.items()
    assert "file_transfers" not in first


def test_diff_and_report_compare_transfers_and_a_rule_can_limit_them(recorded):
    done = recorded.mur("trace", "diff", "--fail-on", "transferred_bytes>3000", "--fail-on", "file_transfers>3")
    assert done.returncode == 1
    assert "file transfers         0                3                +3 (A better)\n" in done.stdout
    assert "transferred            0 B              3.0 kB           +3.0 kB (A better)\n" in done.stdout
    assert [line[0] for line in section(done.stdout, "Rules")] == ["✗", "✓"]
    report = printed(recorded, "report")
    assert "file transfers         1.5            2.1            0.0            3.0\n" in report
    assert "transferred (bytes)    1,502          2,124          0              3,005\n" in report
    assert "transfer" not in printed(recorded, "diff", "@2", "@2") + printed(recorded, "report", "@2")


def test_the_page_draws_transfers_and_counts_the_one_that_failed(recorded, page):
    page.goto("file://" + printed(recorded, "view", "-o", "page.html").strip())
    titles = page.locator(".row.file .title").all_inner_texts()
    assert titles == ["write /workspace/a.txt", "upload /workspace/src", "read /workspace/absent"]
    assert "8000 → host port" in page.locator(".row.other").inner_text()
    assert page.locator(".problem .pill").all_inner_texts() == ["exit 3", "No such file or directory"]
    assert page.locator(".stat").all_text_contents()[1:] == ["Commands1", "File transfers3", "Failed2", "Denied0"]
    assert page.locator(".tokens").count() == 0


def test_each_transfer_is_a_span_under_the_task(recorded):
    with Tempo() as tempo:
        export(recorded, tempo)
    (root,), spans = tempo.spans("capsule.session"), tempo.spans("capsule.file_transfer")
    assert {span.parent_span_id for span in spans} == {root.span_id}
    assert [[span.attributes[key] for key in ("operation", "path", "files", "size_bytes")] for span in spans] == [
        ["write", "/workspace/a.txt", 1, 5],
        ["upload", "/workspace/src", 2, 3000],
        ["read", "/workspace/absent", 0, 0],
    ]
    assert [span.error for span in spans] == [None, None, "No such file or directory"]


def test_a_path_and_an_error_stay_text_in_the_terminal_and_the_page(project, page):
    text = "\x1b[2J\n<img src=x>"
    Written().task().add("file_transfer", operation="read", path=text, error=text).end().save(project)
    for command in ("steps", "show"):
        output = printed(project, command)
        assert (output.count("\\x1b[2J\\n<img src=x>"), "\x1b" in output) == (2, False)
    page.goto("file://" + printed(project, "view", "-o", "page.html").strip())
    assert page.locator(".row.file .pill").text_content() == text
    assert page.evaluate("document.images.length") == 0
