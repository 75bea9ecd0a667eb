"""Servers on loopback that remember what reached them."""

import json
import os
import random
import socket
import socketserver
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

import httpx

_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
# Below the ports that the kernel gives out, and those of Kubernetes. Shuffled, in case two suites run at once.
_PORTS = range(20_000 + _WORKER, 30_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
_OWN_PORTS = iter(random.sample(_PORTS, len(_PORTS)))


def plain_client(**options):
    """An HTTP client for a test's own server. It loads no certificates, which would take longer than most requests."""
    return httpx.Client(trust_env=False, verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), **{"timeout": 60} | options)


class Server(socketserver.ThreadingTCPServer):
    """`connections` counts those accepted. With a TLS context, `requests` holds only what was decrypted."""

    daemon_threads = True
    block_on_close = False
    request_queue_size = 1024

    def __init__(self, handler, tls=None):
        super().__init__(("127.0.0.1", 0), handler)
        self.port = self.server_address[1]
        self.tls = tls
        self.connections = 0
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def get_request(self):
        connection, address = super().get_request()
        self.connections += 1
        if self.tls:
            connection = self.tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        return connection, address

    def handle_error(self, request, client_address):
        pass  # clients hang up on purpose

    def close(self):
        self.shutdown()
        self.server_close()


class Web(BaseHTTPRequestHandler):
    """Says hello, but for a few paths."""

    protocol_version = "HTTP/1.1"

    def answer(self, status=200, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def do_GET(self):
        self.server.requests.append((self.headers["Host"], self.path))
        route, _, argument = self.path[1:].partition("/")
        getattr(self, f"serve_{route}", self.serve_hello)(argument)

    do_HEAD = do_POST = do_GET

    def serve_hello(self, _):
        self.answer(body=b"hello\n")

    def serve_echo(self, _):
        self.answer(body=self.read_body())

    def serve_headers(self, _):
        self.answer(body=json.dumps(dict(self.headers)).encode())

    def serve_redirect(self, url):
        self.answer(302, Location=url)

    def serve_megabytes(self, count):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for _ in range(int(count)):
            self.wfile.write(b"100000\r\n" + bytes(1 << 20) + b"\r\n")
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


def free_port():
    """A port that stays free until the test uses it: neither the kernel nor another worker will pick it."""
    for port in _OWN_PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("this worker has used all of its ports")
