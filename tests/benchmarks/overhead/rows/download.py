"""`curl` fetching from this machine through the gate, against the same bytes written straight to the channel."""

import asyncio
import os
import ssl
import time
from http.server import BaseHTTPRequestHandler
from unittest import mock

import trustme

from murmur.manifest.capsule import load_capsule
from murmur.sandbox.recorded import create_sandbox
from murmur.trace.events import SessionStart
from murmur.workspace.workspace import WorkspaceSource
from murmur_sandbox.protocol import Run
from tests.benchmarks.overhead.figures import digits, ratio
from tests.support.servers import Server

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
    def through_the_gate(entry, url):
        curl = f"curl -sSf -o /dev/null -w '%{{size_download}} %{{time_total}}' {url}"
        bench.script([curl], capabilities={"network": {"allow": [entry]}})
        _, (session,) = bench.run()
        size, seconds = session.stdouts[0].split()
        event = session.event("network")
        assert (int(size), event["decision"], "method" in event) == (SIZE, "allowed", entry.startswith("GET"))
        return SIZE / float(seconds)

    def bare():
        with mock.patch.dict(os.environ, bench.project.env, clear=True):
            return asyncio.run(_channel_rate(bench.project.folder))

    plain, secure = f"localhost:{_serve(bench)}", f"https://localhost:{_serve(bench, _trusted_tls(bench))}/"
    gate, opened, channel = bench.interleave(
        5, lambda: through_the_gate(plain, f"http://{plain}/"), lambda: through_the_gate(f"GET {secure}", secure), bare
    )
    unit = "of the bare channel's rate"
    return [
        ratio("A download through the gate", gate, channel, unit, _megabytes_a_second, at_least=0.85),
        ratio("The same with TLS opened", opened, channel, unit, _megabytes_a_second, at_least=0.5),
    ]


def _serve(bench, tls=None):
    server = Server(Zeros, tls)
    bench.callback(server.close)
    return server.port


def _trusted_tls(bench):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path(bench.folder / "authority.pem")
    bench.project.env["SSL_CERT_FILE"] = str(bench.folder / "authority.pem")
    return context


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
