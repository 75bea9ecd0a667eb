import socket
from contextlib import suppress
from urllib.parse import urlsplit

from hypothesis import given
from hypothesis import strategies as st

from murmur.network.entries import Destination, parse_destination, parse_entry
from murmur.network.hosts import as_address, join_authority, normalize_host, split_authority
from tests.fuzz.strategies import names, ports

FRAGMENTS = [*"*.:/[]%@- \n01aß。１K", "a.test", "https://", "192.0.2.1", "0x7f", "::", "ffff:", "/24", ":443", "xn--"]  # noqa: RUF001
scraps = st.lists(st.sampled_from(FRAGMENTS), max_size=6).map("".join) | st.text(max_size=12)
hosts = names | st.ip_addresses().map(lambda address: normalize_host(str(address)))


@given(hosts, ports, st.sampled_from(["http", "https"]))
def test_an_entry_written_from_a_url_matches_what_urllib_reads_in_it_and_no_other_port_or_scheme(host, port, scheme):
    url = urlsplit(f"{scheme}://{join_authority(host, port)}")
    entry, destination = parse_entry(url.geturl().upper()), Destination(url.hostname, url.port, url.scheme)
    assert split_authority(url.netloc) == (host, port)
    assert parse_destination(url.geturl() + "/a?b") == destination
    assert entry.matches(destination)
    assert not entry.matches(Destination(host, port % 65535 + 1, scheme))
    assert not entry.matches(Destination(host, port, "tcp"))


@given(scraps)
def test_any_text_is_refused_or_is_an_entry_that_a_client_can_match(text):
    try:
        entry = parse_entry(text)
    except ValueError:
        return
    host = str(entry.block[0]) if entry.block else "a." * entry.wildcard + entry.host
    assert entry.matches(Destination(normalize_host(host), entry.port or 1, entry.scheme or "tcp"))


@given(scraps)
def test_a_host_folds_once_and_for_all_and_never_to_a_name_that_libc_takes_for_an_address(text):
    try:
        host = normalize_host(text)
    except ValueError:
        return
    assert normalize_host(host) == host
    with suppress(OSError):
        packed = socket.inet_aton(host)
        assert as_address(host)
        assert as_address(host).packed == packed
