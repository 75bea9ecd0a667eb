"""Serves the page on loopback, drawn afresh for each request."""

import contextlib
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from murmur.errors import MurError


def page_server(port: int, draw: Callable[[], str]) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            # Another name would be a web page that has pointed its own DNS at this machine.
            if self.headers.get("Host", "").partition(":")[0].lower() not in ("localhost", "127.0.0.1"):
                self._answer(403, "text/plain", "Ask for localhost.\n")
            elif self.path.partition("?")[0] != "/":
                self._answer(404, "text/plain", "Not found.\n")
            else:
                try:
                    self._answer(200, "text/html", draw())
                except MurError as error:
                    self._answer(502, "text/plain", f"error[{error.code}]: {error.message}\n")

        def _answer(self, status: int, kind: str, text: str) -> None:
            body = text.encode(errors="replace")
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Type", f"{kind}; charset=utf-8")
                self.send_header("Content-Length", str(len(body)))
                self.send_header("X-Content-Type-Options", "nosniff")
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            pass

    try:
        return ThreadingHTTPServer(("127.0.0.1", port), Handler)
    except OSError as error:
        message = f"cannot listen on port {port}: {(error.strerror or str(error)).lower()}"
        raise MurError("E-RUN-010", message, "choose another --port; 0 takes any that is free") from None
