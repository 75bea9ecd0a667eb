"""A dev server for a sandbox: a page whose script talks to it over a WebSocket. It needs only the standard library."""

import base64
import hashlib
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGE = b"""<h1>Made in the sandbox</h1><ol></ol><script>
const socket = new WebSocket(`ws://${location.host}/live`);
const show = text => document.querySelector("ol").appendChild(document.createElement("li")).append(text);
socket.onmessage = event => show(event.data);
socket.onclose = () => show("closed");
</script>"""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if key := self.headers["Sec-WebSocket-Key"]:
            return self.talk(key)
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(PAGE)))
        self.end_headers()
        return self.wfile.write(PAGE)

    def talk(self, key):
        accept = hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(accept).decode())
        self.end_headers()
        self.say(b"hello")
        while head := self.rfile.read(6):  # short frames only
            masked = self.rfile.read(head[1] & 0x7F)
            self.say(bytes(byte ^ head[2 + index % 4] for index, byte in enumerate(masked)).upper())

    def say(self, text):
        self.wfile.write(bytes([0x81, len(text)]) + text)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
