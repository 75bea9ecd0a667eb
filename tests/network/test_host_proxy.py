import base64
import select
import socket

import pytest

from murmur.network.entries import Destination
from murmur.network.proxies import proxy_for
from tests.support.servers import Web


class CompanyProxy(Web):
    """Knows where every name is: at `server.behind`."""

    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Proxy-Authorization"]))
        self.answer(body=b"by proxy\n")

    def do_CONNECT(self):
        self.server.requests.append((self.path, self.headers["Proxy-Authorization"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.close_connection = True
        with socket.create_connection(("127.0.0.1", self.server.behind)) as server:
            other = {server: self.connection, self.connection: server}
            while data := (end := select.select(list(other), [], [])[0][0]).recv(65536):
                other[end].sendall(data)


def test_the_gate_goes_through_the_hosts_proxy_whose_login_stays_outside(project, serve, tls):
    proxy, local = serve(CompanyProxy), serve()
    proxy.behind = serve(tls=tls).port
    project.env |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://me:p%40ss@127.0.0.1:{proxy.port}")
    session = project.commands(
        "curl -sS https://listed.test; curl -sS --noproxy '*' https://listed.test",
        "curl -sS http://listed.test/a; curl -sS --noproxy '*' http://listed.test/b",
        "printf 'GET https://listed.test/ HTTP/1.0\\r\\n\\r\\n' | (exec 3<> /dev/tcp/$(tr : / <<< ${ALL_PROXY#*//});"
        " cat >&3; tail -n 1 <&3)",
        f"curl -sS localhost:{local.port}; curl -s https://unlisted.test; env | grep -c p%40ss",
        capabilities={"network": {"allow": ["listed.test", f"localhost:{local.port}"]}},
    )
    assert session.stdouts == ["hello\nhello", "by proxy\nby proxy", "hello", "hello\n0"]
    login = "Basic " + base64.b64encode(b"me:p@ss").decode()
    targets = ["listed.test:443"] * 2 + ["http://listed.test:80/a", "http://listed.test:80/b", "listed.test:443"]
    assert proxy.requests == [(target, login) for target in targets]


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_direct"),
    [
        ("corp.test", "git.corp.test", True),
        ("other.test, .corp.test", "corp.test", True),
        ("corp.test", "notcorp.test", False),
        ("corp.test:8443", "corp.test", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("*", "any.test", True),
        ("", "localhost", True),
    ],
)
def test_no_proxy_is_obeyed(no_proxy, host, is_direct):
    proxy = proxy_for(Destination(host, 443), {"https_proxy": "proxy.test:3128", "NO_PROXY": no_proxy})
    assert (proxy is None) == is_direct
