"""A server made with the official `mcp` package, run in the sandbox by this environment's Python."""

import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.project import bash
from tests.support.providers import OpenAi
from tests.tools.kits import answering, call, hook, hosted, log_of, scripted

SERVER = '''
import os, sys, urllib.request
import anyio
from mcp.server.mcpserver import MCPServer

server = MCPServer("notes")
print("starting in", os.getcwd(), os.environ.get("MOOD"), file=sys.stderr)

@server.tool(name="math.add")
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b

@server.tool(name="math_add")
def lookalike() -> str:
    return "the other one"

@server.tool()
def fetch(url: str) -> str:
    return urllib.request.urlopen(url).read().decode()

@server.tool()
async def hang() -> str:
    await anyio.sleep(1000)

@server.tool()
def crash() -> str:
    print("out of luck", file=sys.stderr, flush=True)
    os._exit(1)

server.run()
'''

# Stands before the official server, so that it speaks only the revision that has no handshake.
STATELESS = """
import json, subprocess, sys
server = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE)
print("a banner", flush=True)
for line in sys.stdin.buffer:
    message = json.loads(line)
    if message.get("method") == "initialize":
        print(json.dumps({"id": message["id"], "error": {"code": -32601, "message": "Unknown"}}), flush=True)
    else:
        server.stdin.write(line)
        server.stdin.flush()
"""


def official(project, *before):
    """The server's entry, and the sandbox that can run it."""
    project.write("server/notes.py", SERVER)
    project.write("server/stateless.py", STATELESS)
    prefix = Path(sys.base_prefix).resolve()
    mounts = {"/opt/server": "server", "/opt/packages": sysconfig.get_path("purelib")}
    mounts |= {} if prefix.is_relative_to("/usr") else {str(prefix): str(prefix)}
    command = [*before, str(Path(sys.executable).resolve()), "/opt/server/notes.py"]
    entry = {"name": "notes", "mcp": {"command": command, "env": {"PYTHONPATH": "/opt/packages", "MOOD": "calm"}}}
    return entry, {"image": "host", "mounts": [{"source": source, "target": to} for to, source in mounts.items()]}


def test_a_servers_tools_are_offered_traced_and_held_to_the_policy(project, serve):
    listed, unlisted = serve(), serve()
    entry, sandbox = official(project)
    replies = [
        call("notes__math_add", a=2, b=3),
        call("notes__math_add_2"),
        call("notes__math_add", a="two"),
        *(call("notes__fetch", url=f"http://localhost:{server.port}/") for server in (listed, unlisted)),
        "Done.",
    ]
    with OpenAi(replies) as provider:
        grants = {"network": {"allow": [f"localhost:{listed.port}"]}}
        hosted(project, provider, entry, sandbox=sandbox, capabilities=grants)
        assert project.mur("install").returncode == 0
        session = project.run()
    offered = {tool["function"]["name"]: tool["function"] for tool in provider.requests[0].body["tools"]}
    assert offered["notes__math_add"]["description"] == "Adds two numbers."
    assert offered["notes__math_add"]["parameters"]["required"] == ["a", "b"]
    assert [each["status"] for each in session.events("tool_call")] == ["ok", "ok", "error", "ok", "error"]
    assert [session.outputs[index] for index in (0, 1, 3)] == ["5", "the other one", "hello"]
    assert "The network policy refused" in session.outputs[4]
    assert (listed.connections, unlisted.connections) == (1, 0)
    assert "starting in /workspace calm" in log_of(session, "mcp-notes")
    assert not (project.folder / "murmur.lock").exists()


def test_a_call_that_hangs_is_given_up_and_a_server_that_crashes_is_started_again(project):
    project.use_engine("bubblewrap")
    entry, sandbox = official(project)
    add = call("notes__math_add", a=1, b=1)
    replies = [call("notes__hang"), add, call("notes__crash"), add, "done"]
    scripted(project, replies, entry, sandbox=sandbox, capabilities={"limits": {"deadline_seconds": 3}})
    assert project.run().outputs == [
        "The call was given up at its deadline of 3 s.",
        "2",
        "The server notes ended: out of luck",
        "2",
    ]


def test_a_server_with_no_handshake_is_spoken_to_in_its_own_revision(project):
    entry, sandbox = official(project, "python3", "/opt/server/stateless.py")
    scripted(project, [call("notes__math_add", a=2, b=2), "done"], entry, sandbox=sandbox)
    session = project.run()
    assert session.outputs == ["4"]
    assert "a banner" in log_of(session, "mcp-notes")


PAGED = """
import json, signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit("saved on the way out"))
for message in map(json.loads, sys.stdin):
    if "method" in message and "id" in message:
        first = {"tools": [{"name": "a"}], "nextCursor": "2"}
        page = {"tools": [{"name": "b"}]} if "cursor" in message["params"] else first
        print(json.dumps({"id": "p", "method": "ping"}), flush=True)
        print(json.dumps({"id": message["id"], "result": page}), flush=True)
signal.pause()
"""


def test_every_page_of_tools_is_read_a_hook_can_deny_them_and_a_server_that_stays_gets_sigterm(project):
    guard = hook(project, "guard", answering({"deny": "not today"}), "on-tool-call", "deny")
    entry = {"name": "paged", "mcp": {"command": ["python3", "-c", PAGED]}}
    scripted(project, [call("paged__b"), bash("true"), "done"], entry, guard)
    session = project.run()
    assert "- paged__a\n- paged__b\n" in (session.folder / "MURMUR.md").read_text()
    assert session.outputs == ["The hook guard denied this call: not today"] * 2
    assert "saved on the way out" in log_of(session, "mcp-paged")


EMPTY_CURSOR = """
import json, sys
first = {"result": {"tools": [{"name": "a"}], "nextCursor": ""}}
second = {"next": {"result": {"tools": [{"name": "b"}]}}, "again": first, "refuses": {"error": {"message": "No."}}}
for message in map(json.loads, sys.stdin):
    if "id" in message:
        answer = second[sys.argv[1]] if message["params"].get("cursor") == "" else first
        print(json.dumps({"id": message["id"]} | answer), flush=True)
"""


def test_an_empty_cursor_is_followed_and_a_server_that_meant_it_as_the_end_still_works(project):
    ways = ("again", "next", "refuses")
    scripted(
        project, ["done"], *({"name": way, "mcp": {"command": ["python3", "-c", EMPTY_CURSOR, way]}} for way in ways)
    )
    assert (
        "- again__a\n- bash\n- next__a\n- next__b\n- refuses__a\n\n" in (project.run().folder / "MURMUR.md").read_text()
    )


TALKATIVE = """
import json, os, sys, time
for message in map(json.loads, sys.stdin):
    if message["method"] == "tools/call":
        for piece in ("key " + os.environ["SHORT"], os.environ["LONG"][8:] + " as pa55word"):
            print(piece, end="", file=sys.stderr, flush=True)
            time.sleep(0.1)
        sys.exit(1)
    if "id" in message:
        tool = {"name": "a", "description": "Reads " + os.environ["LONG"]}
        print(json.dumps({"id": message["id"], "result": {"tools": [tool]}}), flush=True)
"""


def test_a_secret_that_a_server_prints_in_pieces_is_masked(project):
    project.env |= {"SHORT": "Tok3n-01", "LONG": "Tok3n-0123456789", "URLS": "http://a.test http://b:pa55word@b.test"}
    secrets = {name: {"value": f"${{{name}}}", "agent": True} for name in ("SHORT", "LONG", "URLS")}
    entry = {"name": "notes", "mcp": {"command": ["python3", "-c", TALKATIVE]}}
    scripted(project, [call("notes__a"), "done"], entry, sandbox={"secrets": secrets})
    session = project.run()
    assert session.outputs == ["The server notes ended: key [redacted] as [redacted]"]
    assert log_of(session, "mcp-notes").endswith("key [redacted] as [redacted]\n")
    assert not [path for path in session.folder.rglob("*") if path.is_file() and b"Tok3n" in path.read_bytes()]


UNCONFIGURED = """
import json, sys
for message in map(json.loads, sys.stdin):
    reason = "NOTES_FOLDER is not set" if message["method"] == "initialize" else "Method not found"
    print(json.dumps({"id": message["id"], "error": {"code": -32603, "message": reason}}), flush=True)
"""


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("no-such-server --stdio", "no-such-server: command not found"),
        ("cat /dev/zero", "a message of over 16 MiB"),
        (["python3", "-c", UNCONFIGURED], "refused initialize: NOTES_FOLDER is not set"),
    ],
    ids=["absent", "flooding", "refusing"],
)
def test_a_server_that_cannot_start_fails_the_session_and_says_why(project, command, words):
    scripted(project, ["done"], {"name": "notes", "mcp": {"command": command}})
    done = project.mur("run", "--task", "Go.")
    assert done.returncode == 1
    assert "error[E-RUN-006]" in done.stderr
    assert words in done.stderr
    assert project.sessions()[0].event("session_end")["exit_status"] == "failed"
