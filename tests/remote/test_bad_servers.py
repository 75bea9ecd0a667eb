"""What a client does when its server is away, is behind a proxy that fails, or is not what it should be."""

import asyncio
import base64
import itertools
import json
from contextlib import closing, suppress

import pytest

from murmur import AsyncSandbox, MurError, Sandbox
from murmur.sandbox.remote import sandbox as client
from murmur_sandbox.programs.files import DATA, FILE, LINK, record
from tests.remote.conftest import proxy, refused


def test_an_address_that_is_no_server_of_ours_is_a_clear_error(in_project, serve, sandbox_server, monkeypatch):
    monkeypatch.setattr(client, "BRIEF_RETRY_SECONDS", 0)
    with refused("E-API-004", "cannot reach"):
        Sandbox(url=f"http://127.0.0.1:{sandbox_server.ports[3]}").start()
    with refused("E-API-004", "sent an answer that is no SandboxState"):
        Sandbox(url=f"http://127.0.0.1:{serve().port}").start()
    assert in_project.sessions() == []


def test_answers_that_are_lost_on_the_way_lose_and_repeat_nothing(in_project, open_box, serve, sandbox_server):
    numbers, data = itertools.count(), bytes(range(256)) * 12_000

    def lose_some(request, body, answer):
        return None if "/calls" in request and next(numbers) % 3 == 0 else answer

    box = open_box(url=f"http://127.0.0.1:{serve(proxy(lambda: sandbox_server.url, lose_some)).port}")
    for _ in range(3):
        box.exec("echo ran >> log")
    assert (box.exec("cat", input=data).stdout_bytes == data, box.read_file("log")) == (True, b"ran\n" * 3)


def test_calls_outlast_the_requests_that_wait_for_them(in_project, open_box, serve, sandbox_server):
    def briefly(path):
        return f"{path}&wait=0.05" if "?" in path else path

    box = open_box(url=f"http://127.0.0.1:{serve(proxy(lambda: sandbox_server.url, path_of=briefly)).port}")
    late_reader = box.exec("sleep 0.4; wc -c; sleep 0.2", input=bytes(6 << 20))
    process = box.spawn("sleep 0.3; echo late; sleep 0.2")
    assert (late_reader.stdout, process.stdout.read(), process.wait()) == (f"{6 << 20}\n", b"late\n", 0)


def test_what_is_written_after_a_cancelled_write_arrives_whole(in_project, sandbox_server):
    async def main():
        async with AsyncSandbox(**sandbox_server.arguments()) as box:
            process = await box.spawn("until [ -e go ]; do sleep 0.01; done; tr -d '\\0'")
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(process.stdin.write(bytes(20 << 20)), 1)
            await asyncio.gather(process.stdin.write("after"), box.exec("sleep 0.2; touch go"))
            await process.stdin.close()
            return await process.stdout.read()

    assert asyncio.run(main()) == b"after"


@pytest.mark.parametrize("name", [b"workspace/../escaped", b"workspace/link/escaped", b"/escaped"])
def test_a_servers_records_cannot_write_outside_the_folder(in_project, serve, sandbox_server, tmp_path, name):
    forged = record(LINK, b"workspace/link", bytes(tmp_path)) + record(FILE, name, b"644") + record(DATA, b"x")

    def forge(request, body, answer):
        if b'"changes"' not in body and b'"download"' not in body:
            return answer
        return json.dumps(json.loads(answer) | {"stdout": base64.b64encode(forged).decode(), "error": None}).encode()

    in_project.write("work/file", "mine")
    url = f"http://127.0.0.1:{serve(proxy(lambda: sandbox_server.url, forge)).port}"
    box = Sandbox(**sandbox_server.arguments() | {"url": url, "workdir": "work"}).start()
    for call in (lambda: box.download(".", "taken"), box.close):
        with suppress(MurError, OSError):  # it may also write them inside
            call()
    escaped = [path for path in tmp_path.rglob("escaped") if not {"work", "taken", "files"} & set(path.parts)]
    assert (escaped, (in_project.folder / "work/file").read_text()) == ([], "mine")


def test_a_server_cannot_have_an_earlier_sessions_record_overwritten(in_project, open_box, serve, sandbox_server):
    with closing(open_box()) as earlier:
        pass
    before = earlier.trace.read_bytes()

    def reuse_id(request, body, answer):
        if request == "POST /sandboxes":
            started.append(json.loads(answer)["id"])
        return answer.replace(started[-1].encode(), earlier.session_id.encode())

    def path_of(path):
        return path.replace(earlier.session_id, started[-1]) if started else path

    started = []
    url = f"http://127.0.0.1:{serve(proxy(lambda: sandbox_server.url, reuse_id, path_of)).port}"
    with closing(open_box(url=url)) as box:
        box.exec("true")
    with refused("E-API-004", "a session that exists already"):
        open_box(url=url, workdir=".", sessions="workdir")
    assert (box.session_id, earlier.trace.read_bytes()) == (earlier.session_id, before)
