"""Past a limit, `mur` says which, within a gigabyte of memory and a few seconds of processor time."""

import http.client
import json
import os
import resource
import select
import socket
import struct
import sys
from contextlib import ExitStack

import pytest

from murmur.a2a.app import MAX_ARRIVING_BYTES, MAX_BODY_BYTES
from murmur.a2a.params import MAX_PARTS
from murmur.manifest.capabilities import MAX_ALLOW_ENTRIES
from murmur_sandbox.protocol import MAX_REQUEST
from tests.a2a.capsules import SLEEPS, Running, answer_of, message
from tests.artifacts.samples import tool
from tests.support.project import bash

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")

HEAD = "name: a\nversion: 1\n"
START = b'{"event_type":"session_start"}\n'


def capped():
    """Soft limits, so that a sandbox which inherits them can set its own."""
    for limit, most in ((resource.RLIMIT_AS, 10**9), (resource.RLIMIT_CPU, 20)):
        resource.setrlimit(limit, (most, resource.getrlimit(limit)[1]))


def endless(start):
    def write(path):
        path.write_bytes(start)
        os.truncate(path, 10 << 30)

    return write


def made(content):
    return lambda path: path.write_bytes(data if isinstance(data := content(), bytes) else data.encode())


def index_alone(entries):
    entry = b"PK\1\2" + bytes(24) + struct.pack("<H", 1) + bytes(16) + b"a"
    return entry * entries + b"PK\5\6" + struct.pack("<4H2IH", 0, 0, 1, 1, len(entry) * entries, 0, 0)


def claiming(size):
    archive = bytearray(tool())
    struct.pack_into("<I", archive, archive.rindex(b"PK\1\2") + 24, size)
    return bytes(archive)


CASES = {
    "size": ("validate a.yaml", endless(b""), "a.yaml is over the limit of 16 MiB"),
    "nesting": ("validate a.yaml", made(lambda: HEAD + "x: " + "[" * 10**7), "a.yaml:3: nested more than 64 levels"),
    "values": ("validate a.yaml", made(lambda: f"{HEAD}x: [{'a,' * 8_000_000}]"), ":3: more than 200,000 values"),
    "aliased text": (
        "validate a.yaml",
        made(lambda: f"{HEAD}x: &x {'a' * 10**6}\nartifacts: {{name: t, config: {{k: [{'*x,' * 5000}]}}}}"),
        ":3: more than 16 MiB of text once aliases are expanded",
    ),
    "errors": ("validate a.yaml", made(lambda: f"{HEAD}artifacts: [{'1,' * 10_000}]"), "and 9,975 more errors"),
    "allow entries": (
        "validate a.yaml",
        made(lambda: f"{HEAD}capabilities: {{network: {{allow: [{'a.test,' * 5001}]}}}}"),
        "allow: is over the limit of 5,000 entries",
    ),
    "trace line": ("trace show a.jsonl", endless(START), "a.jsonl:2: the line is over the limit of 16 MiB"),
    "utf-16 line": ("trace show a.jsonl", endless("\n".encode("utf-16")), "a.jsonl:2: the line is over the limit"),
    "archive": ("install a.mur.zip", endless(b""), "is too large: an artifact may hold 10,000 files and 256 MiB"),
    "index": ("install a.mur.zip", made(lambda: index_alone(1_000_000)), "it lists too many files"),
    "expansion": ("install a.mur.zip", made(lambda: claiming(3 << 30)), "it expands too far"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_file_past_a_limit_is_refused(project, case):
    command, write, problem = CASES[case]
    path = project.folder / command.split()[-1]
    write(path)
    done = project.mur(*command.split(), preexec_fn=capped)
    path.unlink()
    assert done.returncode == 1
    assert problem in done.stderr
    assert len(done.stderr) < 10_000


def test_a_command_line_that_is_over_a_frame_is_refused(project):
    project.scripted(sandbox={"setup": {"run": ["true " + "a" * MAX_REQUEST]}})
    done = project.mur("exec", "--", "true", preexec_fn=capped)
    assert done.returncode != 0
    assert "is too long to run" in done.stderr


def test_a_megabyte_of_arguments_is_passed_on(project):
    done = project.mur("exec", "--", "printf", "%s", *["a" * 100_000] * 11, preexec_fn=capped)
    assert (done.returncode, done.stdout) == (0, "a" * 1_100_000)


def test_a_session_with_the_largest_policy_refuses_what_is_too_large_and_goes_on(project):
    long_head = "printf 'GET http://a.test/ HTTP/1.1\\r\\nA: %0300000d' 0 >&3"
    ask_the_gate = f'at=${{http_proxy#http://}}; exec 3<>"/dev/tcp/${{at/://}}"; ({long_head}); cat <&3'
    allow = [f"host-{number}.test:1" for number in range(MAX_ALLOW_ENTRIES)]
    project.scripted([bash(ask_the_gate), "done"], capabilities={"network": {"allow": allow}}, **SLEEPS)
    capsule = Running(*project.start_session(preexec_fn=capped))
    host, port = capsule.address.split(":")

    def post(size, body):
        client = stack.enter_context(socket.create_connection((host, port)))
        head = f"POST / HTTP/1.1\r\nHost: {host}\r\nContent-Type: application/json\r\nContent-Length: {size}\r\n\r\n"
        client.sendall(head.encode() + body)
        return client

    def refusal(client):
        with http.client.HTTPResponse(client) as response:
            response.begin()
            return response.status, json.load(response)["error"]["message"]

    with ExitStack() as stack:
        assert refusal(post(10**12, b"")) == (413, "the request is over 4 MiB")
        clients = [
            post(MAX_BODY_BYTES, bytes(MAX_BODY_BYTES - 1)) for _ in range(MAX_ARRIVING_BYTES // MAX_BODY_BYTES + 1)
        ]
        answered, _, _ = select.select(clients, [], [], 30)
        assert refusal(answered[0]) == (503, "over 128 MiB of requests are arriving at once; try again")
    dense = message(parts=[{}] * 1_000_000)
    assert f"at most {MAX_PARTS} items" in capsule.call("message/send", message=dense)["error"]["message"]
    assert answer_of(capsule.send(blocking=True)) == "done"
    assert capsule.session.stdouts[0].endswith("murmur: the request's headers are over 128 KiB")
    with open("/dev/zero") as zeros:
        sent = project.mur("send", capsule.address, "-", stdin=zeros, preexec_fn=capped)
    assert "stdin is over the limit of 16 MiB" in sent.stderr
    assert capsule.stop() == 0
