"""A long body of a stated size goes round the gate's HTTP parser. The requests after it must be judged as ever."""

import hashlib
import random

import pytest

from murmur.network.http import BYPASS_BYTES
from tests.contract.test_network import python
from tests.network.opened import capsule
from tests.support.servers import Web

BODY = random.Random(0).randbytes(3 * BYPASS_BYTES + 1)
SHA = hashlib.sha256(BODY).hexdigest()


class Files(Web):
    def serve_ok(self, how):
        self.send_response(304 if how == "unchanged" else 200)
        self.send_header("Content-Length", len(BODY))
        if how == "closing":
            self.send_header("Connection", "close")
        self.end_headers()
        if self.command == "GET" and how != "unchanged":
            surplus = b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nforged"
            self.wfile.write({"cut": BODY[:-1], "surplus": BODY + surplus}.get(how, BODY))
        self.close_connection |= how == "cut"


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_it_arrives_whole_and_each_later_request_gets_its_own_answer(project, serve, tls, scheme):
    server = serve(Files, tls if scheme == "https" else None)
    base = f"{scheme}://listed.test:{server.port}"
    wrap = "ssl.create_default_context().wrap_socket(s, server_hostname='listed.test')" if scheme == "https" else "s"
    pipelined = f"""
        import hashlib, http.client
        s = tunnel("listed.test:{server.port}")
        s = {wrap}
        lines = ["GET /ok/a", "HEAD /ok/a", "GET /ok/unchanged", "GET /ok/surplus", "GET /ok/a", "GET /no"]
        rest = " HTTP/1.1\\r\\nHost: listed.test:{server.port}\\r\\n\\r\\n"
        s.sendall("".join(line + rest for line in lines).encode())
        answers = s.makefile("rb")
        for line in lines:
            status, size = answers.readline().split()[1], int(http.client.parse_headers(answers)["Content-Length"])
            has_body = line.startswith("GET") and status == b"200"
            print(hashlib.sha256(answers.read(size)).hexdigest() if has_body else int(status))
    """
    session = project.commands(
        python(pipelined),
        f"curl -s {base}/ok/closing -o a {base}/ok/a -o b && sha256sum a b | cut -c-64",
        f"curl -s {base}/ok/cut -o /dev/null",
        **capsule(f"GET,HEAD {base}/ok/**"),
    )
    assert [each.split() for each in session.stdouts[:2]] == [[SHA, "200", "304", SHA, SHA, "403"], [SHA, SHA]]
    assert session.exit_codes[2] != 0
    assert server.connections == 5  # only a surplus and a close end one early
    assert session.events("network")[0]["bytes_received"] > len(BODY)
