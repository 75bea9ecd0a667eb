"""Reading and replacing the network policy of a running sandbox."""

import pytest

from murmur import MurError, Sandbox
from tests.api.conftest import local_only, on_one_engine, recorded

HOLD = """
import socket, sys
server = socket.create_connection(("localhost", int(sys.argv[1])))
server.sendall(b"GET / HTTP/1.1\\r\\nHost: localhost:%s\\r\\n\\r\\n" % sys.argv[1].encode())
print(server.recv(12).decode(), flush=True)
while server.recv(4096):
    pass
"""


def reached(box, *places):
    return [place for place in places if box.exec(["curl", "-sf", "--noproxy", "*", place]).stdout == "hello\n"]


def changes(box):
    return [(event["decision"], event["entry"]) for event in recorded(box).events("approval")]


@local_only
def test_the_entries_are_replaced_and_each_change_is_recorded(in_project, serve):
    listed, kept, later = places = [f"localhost:{serve().port}" for _ in range(3)]
    in_project.write("murmur.yaml", {"name": "a", "version": "1", "capabilities": {"network": {"allow": [listed]}}})
    box = Sandbox(manifest=".", allow=[listed, kept])
    assert box.allow == [listed, kept]
    with box:
        box.set_allow([kept, later, later.upper()])
        assert box.allow == reached(box, *places) == [kept, later]
        box.set_allow(listed)
        assert box.allow == reached(box, *places) == [listed]
    expected = [("revoked", listed), ("session", later), ("revoked", kept), ("revoked", later), ("session", listed)]
    assert changes(box) == expected


def test_a_sandbox_that_began_with_no_network_can_be_given_some(open_box, serve):
    box, place = open_box(allow=[]), f"localhost:{serve().port}"
    box.set_allow([place])
    assert reached(box, place) == [place]


def test_only_the_connections_of_a_removed_entry_are_cut_and_a_fork_does_not_get_it_back(open_box, serve):
    ports = [serve().port, serve().port]
    removed, kept = places = [f"localhost:{port}" for port in ports]
    box = open_box(allow=places)
    cut, staying = clients = [box.spawn(["python3", "-c", HOLD, str(port)]) for port in ports]
    assert [client.stdout.readline() for client in clients] == [b"HTTP/1.1 200\n"] * 2
    box.set_allow([kept])
    cut.wait(60)
    with box.fork() as fork:
        assert reached(fork, removed, kept) == [kept]
    assert staying.exit_code is None


@on_one_engine
def test_if_an_entry_is_refused_nothing_changes(open_box, serve):
    place = f"localhost:{serve().port}"
    box = open_box(allow=[place])
    box.expose(8001)
    refusals = {
        "ht tp": "allow 'ht tp'",
        "localhost": "needs a port",
        "GET https://a.test/docs/**": "the sandbox began with none",
        "localhost:8001": "port 8001 of the sandbox",
    }
    for entry, words in refusals.items():
        with pytest.raises(MurError, match=words):
            box.set_allow(["b.test", entry])
    assert (box.allow, reached(box, place), changes(box)) == ([place], [place], [])
