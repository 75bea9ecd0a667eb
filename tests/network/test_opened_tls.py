"""Request rules at work, on a host whose TLS the gate opens."""

import ssl
import time

import pytest
import trustme

from tests.contract.test_network import python
from tests.network.opened import Witness, capsule, heads, lines, reasons
from tests.support.project import bash

STATUS = "curl -s -o /dev/null -w '%{http_code} ' --path-as-is"


def over_tls(port, program, name="listed.test", target="listed.test"):
    return python(
        f"s = ssl.create_default_context().wrap_socket(tunnel('{target}:{port}'), server_hostname='{name}')\n{program}"
    )


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_nothing_gets_round_a_rule(project, serve, tls, scheme):
    server = serve(Witness, tls if scheme == "https" else None)
    base = f"{scheme}://listed.test:{server.port}"
    paths = ["/ok/../no", "/ok/%2e%2e/no", "/ok/..%2fno", "//no", "/ok%2fa", "/ok/a?_method=DELETE"]
    headers = ["X-HTTP-Method-Override: DELETE", "X_Method_Override: put", "Host: unlisted.test"]
    session = project.commands(
        "; ".join(f"{STATUS} '{base}{path}'" for path in paths),
        "; ".join(f"{STATUS} -H '{header}' {base}/ok/a" for header in headers) + f"; {STATUS} -X TRACE {base}/any/a",
        f"{STATUS} {base}/no/..//ok/%61?q=/../%2f -H 'X-Original-URL: /no' -H 'X-Forwarded-Host: unlisted.test'",
        f"{STATUS} {base}/ok/first -o /dev/null {base}/no/second",  # on one connection
        **capsule(f"GET {base}/ok/**", f"{base}/any/**", "unlisted.test"),
    )
    assert [each.split() for each in session.stdouts] == [["403"] * 6, ["403"] * 4, ["200"], ["200", "403"]]
    assert lines(server) == ["GET /ok/a?q=/../%2f", "GET /ok/first"]
    assert not any(name.startswith("X-") for name in heads(server)[0][1])
    assert {"request_not_listed", "ambiguous_path", "host_mismatch", "echoing_method"} == set(reasons(session))
    allowed = [(each["method"], each["path"], each["status"]) for each in session.events("network") if "rule" in each]
    assert allowed == [("GET", "/ok/a", 200), ("GET", "/ok/first", 200)]


def test_no_request_passes_unseen_in_a_body_or_after_an_upgrade(project, serve, tls):
    server = serve(Witness, tls)  # which leaves a body unread
    url = f"https://listed.test:{server.port}/ok"
    hidden = r"DELETE /no HTTP/1.1\r\nHost: listed.test\r\n\r\n"
    session = project.commands(
        f"printf '{hidden}' | {STATUS} -X GET --data-binary @- {url}",
        f"{STATUS} -H 'Upgrade: h2c' -H 'Upgrade: websocket' -H 'Connection: upgrade' {url}",
        f"{STATUS} -H 'Upgrade: TLS/1.2' -H 'Connection: upgrade' {url}",
        **capsule(f"GET {url}"),
    )
    assert (session.stdouts, lines(server)) == (["200"] * 3, ["GET /ok"] * 3)
    assert not any("Upgrade" in headers for _, headers in heads(server))


def test_check_reads_a_method_in_the_query_as_the_gate_does(project):
    project.scripted(**capsule("GET https://listed.test/ok"))
    queries = ("page=2", "_method=DELETE")
    assert [project.mur("policy", "check", f"https://listed.test/ok?{each}").returncode for each in queries] == [0, 1]


def test_the_steps_show_a_request_that_writes_and_not_one_that_reads(project, serve):
    place = f"listed.test:{serve(Witness).port}"
    project.commands(f"{STATUS} {place}/read; {STATUS} -X PUT {place}/write", **capsule(f"http://{place}/*"))
    steps = project.mur("trace", "steps").stdout
    assert (f"PUT {place}/write  200" in steps, f"GET {place}" in steps) == (True, False)


def test_another_allowed_host_is_no_way_to_one_with_rules(project, serve, tls):
    secure, plain = serve(Witness, tls), serve(Witness)
    session = project.commands(
        over_tls(secure.port, "ask(s, 'GET /no', 'listed.test')", target="unlisted.test"),
        f"{STATUS} -H 'Host: listed.test' http://unlisted.test:{plain.port}/no",
        python(f"s = tunnel('listed.test:{secure.port}'); s.sendall(b'\\0raw bytes'); s.recv(1)"),
        **capsule(f"https://listed.test:{secure.port}/ok", f"http://listed.test:{plain.port}/ok", "unlisted.test"),
    )
    assert lines(secure) == lines(plain) == []
    assert reasons(session) == ["host_mismatch", "host_mismatch", "scheme_not_listed"]


@pytest.mark.parametrize("fault", ["another authority", "another name"])
def test_a_bad_certificate_of_the_real_server_is_a_failure(project, serve, tls, fault):
    if fault == "another authority":
        trustme.CA().issue_cert("listed.test").configure_cert(tls)
    name = "listed.test" if fault == "another authority" else "misnamed.test"
    server = serve(Witness, tls)
    manifest = capsule(f"https://{name}:{server.port}/**", hosts=[name])
    manifest["sandbox"]["hosts"][name] = "127.0.0.1"
    session = project.commands(
        f'curl -sk -w %{{http_code}} -H "Authorization: $TOKEN" https://{name}:{server.port}/', **manifest
    )
    assert "its certificate is not valid" in session.stdouts[0]
    assert session.stdouts[0].endswith("502")
    assert "its certificate is not valid" in session.event("network")["error"]
    assert heads(server) == []


def test_a_client_that_cannot_do_with_opened_tls_is_told_the_cause(project, serve, tls):
    port = serve(Witness, tls).port
    only_h2 = f"""
        context = ssl.create_default_context()
        context.set_alpn_protocols(["h2"])
        context.wrap_socket(tunnel("listed.test:{port}"), server_hostname="listed.test")
    """
    session = project.commands(
        python(only_h2),
        over_tls(port, "s.sendall(b'PRI * HTTP/2.0\\r\\n\\r\\nSM\\r\\n\\r\\n'); s.recv(1)"),
        f"curl -s --pinnedpubkey sha256//{'A' * 43}= https://listed.test:{port}/; sleep 0.2",
        f"curl -s --cacert /etc/ssl/certs/ca-certificates.crt https://listed.test:{port}/; sleep 0.2",
        f"curl -s --http2 -w %{{http_version}} https://listed.test:{port}/",
        **capsule(f"https://listed.test:{port}/**"),
    )
    assert reasons(session) == ["needs_http2", "needs_http2", "certificate_refused", "certificate_refused"]
    assert ("needs HTTP/2" in session.outputs[0], "it may pin" in session.outputs[2]) == (True, True)
    assert session.stdouts[4] == "hello\n1.1"


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_3, ssl.TLSVersion.TLSv1_2])
def test_a_server_that_wants_a_client_certificate_is_named_as_the_cause(project, serve, tls, version):
    trustme.CA().configure_trust(tls)
    tls.verify_mode, tls.maximum_version = ssl.CERT_REQUIRED, version
    port = serve(Witness, tls).port
    session = project.commands(f"curl -s https://listed.test:{port}/", **capsule(f"https://listed.test:{port}/**"))
    assert "client certificate" in session.stdouts[0]


def test_a_connection_that_the_server_ended_while_idle_is_made_anew(project, serve, tls):
    class Impatient(Witness):
        def serve_last(self, _):
            self.serve_hello(_)
            self.close_connection = True

        def finish(self):
            super().finish()
            self.connection.settimeout(0.1)
            self.connection.unwrap()

    server = serve(Impatient, tls)
    program = "ask(s, 'GET /last', 'listed.test'); time.sleep(0.5); ask(s, 'POST /next', 'listed.test')"
    session = project.commands(over_tls(server.port, program), **capsule(f"https://listed.test:{server.port}/**"))
    assert (session.stdouts[0], server.connections) == ("200\n200", 2)


def test_an_upgrade_and_an_answer_that_ends_with_its_connection_pass(project, serve, tls):
    class Upgrading(Witness):
        def serve_socket(self, _):
            self.wfile.write(b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")
            self.wfile.write(self.rfile.readline().upper())
            self.close_connection = True

        def serve_open(self, _):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nfirst ")
            time.sleep(0.1)
            self.wfile.write(b"last")
            self.close_connection = True

    port = serve(Upgrading, tls).port
    head = "GET /socket HTTP/1.1\\r\\nHost: listed.test\\r\\nUpgrade: websocket\\r\\nConnection: Upgrade\\r\\n\\r\\n"
    session = project.commands(
        over_tls(port, f"s.sendall(b'{head}'); s.recv(999); s.sendall(b'ping\\n'); print(s.makefile().read())"),
        f"curl -sS --http1.0 https://listed.test:{port}/open",
        **capsule(f"GET https://listed.test:{port}/*"),
    )
    assert (session.stdouts, session.exit_codes) == (["PING", "first last"], [0, 0])
    assert [each["status"] for each in session.events("network")] == [101, 200]


def test_a_rule_for_a_port_of_this_machine_answers_403_and_is_offered_by_suggest(project, serve):
    port = serve(Witness).port
    session = project.commands(f"{STATUS} -X PUT localhost:{port}/b?q=1", **capsule(f"GET http://localhost:{port}/a"))
    assert session.stdouts == ["403"]
    assert f'- "PUT http://localhost:{port}/b"  # denied once' in project.mur("policy", "suggest").stdout
    assert f"PUT localhost:{port}/b: " in project.mur("trace", "show").stdout


def test_a_gigabyte_each_way_leaves_memory_flat(project, serve, tls):
    class Sink(Witness):
        def serve_sink(self, _):
            total = 0
            while size := int(self.rfile.readline(), 16):
                total += len(self.rfile.read(size + 2)) - 2
            self.rfile.readline()
            self.answer(body=str(total).encode())

    base, peaks = f"https://listed.test:{serve(Sink, tls).port}", []
    for megabytes in (1, 1024):
        transfer = f"curl -sS {base}/megabytes/{megabytes} | curl -sS -T - -H Expect: {base}/sink"
        project.scripted([bash(transfer), "done"], **capsule(f"{base}/**"))
        peaks.append(project.peak_memory("run", "--task", "Go."))
        assert project.sessions()[-1].stdouts == [str(megabytes << 20)]
    assert peaks[1] - peaks[0] < 24 << 20


def test_a_rule_that_a_wider_entry_overrules_gets_a_warning(project):
    project.scripted(**capsule("GET https://a.wild.test/ok", "*.wild.test"))
    assert "has no effect, since *.wild.test allows all of that host" in project.mur("validate").stderr
