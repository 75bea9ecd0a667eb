"""A socket in front of the Docker daemon's, which a test can cut without troubling the daemon."""

import contextlib
import select
import socket
import socketserver
import ssl
import tempfile
import threading
from typing import NamedTuple

from murmur.engines.docker.daemon import DaemonAddress


def daemon_socket():
    return DaemonAddress.find().socket_path


def forward(client, daemon, on_request=lambda data: None):
    """Until either end closes."""
    other = {daemon: client, client: daemon}
    while True:
        is_pending = isinstance(client, ssl.SSLSocket) and client.pending()
        for end in [client] if is_pending else select.select(list(other), [], [])[0]:
            if not (data := end.recv(65536)):
                return
            if end is client:
                on_request(data)
            other[end].sendall(data)


class _PlannedCut(NamedTuple):
    request: bytes
    permanent: bool
    in_reply: bool


class Forwarder(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()  # a test's own folder is too long for a socket's path
        super().__init__(f"{self._folder.name}/docker.sock", None)
        self.address = f"unix://{self.server_address}"
        self._daemon_path = daemon_socket()
        self.clients = set()
        self.restore()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def restore(self):
        self._is_down, self._planned_cut = False, None

    def cut(self, *, permanent=True):
        """Drops every connection. If `permanent`, it also drops each new one."""
        self._is_down = permanent
        for client in list(self.clients):
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def cut_after(self, request, *, permanent=True, in_reply=False):
        """Cuts once the daemon has a request with these bytes. The sender gets no reply, or only its headers."""
        self._planned_cut = _PlannedCut(request, permanent, in_reply)

    def finish_request(self, client, _):
        with socket.socket(socket.AF_UNIX) as daemon, contextlib.suppress(OSError):
            self.clients.add(client)
            try:
                if not self._is_down:
                    daemon.connect(self._daemon_path)
                    forward(client, daemon, lambda data: self._watch(client, daemon, data))
            finally:
                self.clients.remove(client)

    def close(self):
        self.shutdown()
        self.cut()
        self.server_close()
        self._folder.cleanup()

    def _watch(self, client, daemon, data):
        if not self._planned_cut or self._planned_cut.request not in data:
            return
        planned, self._planned_cut = self._planned_cut, None
        if not planned.in_reply:
            self.cut(permanent=planned.permanent)
        daemon.sendall(data)
        while daemon not in select.select([client, daemon] if planned.in_reply else [daemon], [], [])[0]:
            daemon.sendall(client.recv(65536))  # the request's body
        if planned.in_reply:
            client.sendall(b"".join(daemon.recv(65536).partition(b"\r\n\r\n")[:2]))
            self.cut(permanent=planned.permanent)
        raise ConnectionAbortedError
