"""A server that tells all that reached it, and a capsule with a token for it."""

from tests.support.servers import Web

TOKEN = "real-token/0123456789+abcdef"
NAMES = ("listed.test", "unlisted.test", "a.wild.test")


class Witness(Web):
    """Keeps each request's line and headers. At /mirror, it repeats the login in the head of its answer."""

    def do_GET(self):
        self.server.heads = [*getattr(self.server, "heads", []), (f"{self.command} {self.path}", dict(self.headers))]
        super().do_GET()

    do_POST = do_PUT = do_DELETE = do_TRACE = do_GET

    def serve_mirror(self, _):
        login = self.headers["Authorization"]
        self.send_response(200, f"OK {login}")
        self.send_header("X-Login", login)
        self.send_header("Location", f"/?token={TOKEN.replace('/', '%2F').replace('+', '%2B')}")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.write(f"0\r\nX-Trailer: {login}\r\n\r\n".encode())


def heads(server):
    return getattr(server, "heads", [])


def lines(server):
    return [line for line, _ in heads(server)]


def capsule(*allow, hosts=(), value=TOKEN, address="127.0.0.1"):
    secrets = {"TOKEN": {"value": value, "hosts": list(hosts)}} if hosts else {}
    sandbox = {"hosts": dict.fromkeys(NAMES, address), "secrets": secrets}
    return {"capabilities": {"network": {"allow": list(allow)}}, "sandbox": sandbox}


def reasons(session):
    return [each["reason"] for each in session.events("network") if each["decision"] == "denied"]
