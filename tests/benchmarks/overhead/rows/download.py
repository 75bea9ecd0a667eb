"""`curl` fetching from this machine through the gate, against the same bytes written straight to the channel."""

import asyncio
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock

from murmur.manifest.capsule import load_capsule
from murmur.sandbox.recorded import create_sandbox
from murmur.trace.events import SessionStart
from murmur.workspace.workspace import WorkspaceSource
from murmur_sandbox.protocol import Run
from tests.benchmarks.overhead.figures import digits, ratio

BLOCK = bytes(1 << 20)
BLOCKS = 256
SIZE = BLOCKS * len(BLOCK)


class Zeros(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", str(SIZE))
        self.end_headers()
        for _ in range(BLOCKS):
            self.wfile.write(BLOCK)

    def log_message(self, *_):
        pass


def measure(bench):
    def through_the_gate():
        _, (session,) = bench.run()
        size, seconds = session.stdouts[0].split()
        assert (int(size), session.event("network")["decision"]) == (SIZE, "allowed")
        return SIZE / float(seconds)

    def bare():
        with mock.patch.dict(os.environ, bench.project.env, clear=True):
            return asyncio.run(_channel_rate(bench.project.folder))

    server = bench.enter_context(HTTPServer(("127.0.0.1", 0), Zeros))
    threading.Thread(target=server.serve_forever).start()
    bench.callback(server.shutdown)
    place = f"localhost:{server.server_port}"
    curl = f"curl -sSf -o /dev/null -w '%{{size_download}} %{{time_total}}' http://{place}/"
    bench.script([curl], capabilities={"network": {"allow": [place]}})
    gate, channel = bench.interleave(3, through_the_gate, bare)
    unit = "of the bare channel's rate"
    return [ratio("A download through the gate", gate, channel, unit, _megabytes_a_second, at_least=0.8)]


async def _channel_rate(folder):
    async with (
        create_sandbox(load_capsule(folder, print), WorkspaceSource(), print) as sandbox,
        sandbox.running(SessionStart(), lambda _: None),
    ):
        command = sandbox.runtime.run(Run(["wc", "-c"], sandbox.environment, has_input=True))
        began = time.perf_counter()
        for _ in range(BLOCKS):
            await command.stdin.write(BLOCK)
        command.stdin.write_eof()
        assert int(await command.stdout.read()) == SIZE
        return SIZE / (time.perf_counter() - began)


def _megabytes_a_second(rate):
    return f"{digits(rate / 1e6)} MB/s"
