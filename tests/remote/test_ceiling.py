"""A caller may narrow a template, and never widen it."""

from ipaddress import ip_address

import pytest

from murmur import MurError, Sandbox
from murmur.manifest.capsule import bare_capsule
from murmur.network.entries import Destination, RequestLine
from murmur.sandbox.remote import wire
from murmur.serve.sandboxes.ceiling import Template
from tests.prepare import TEST_IMAGE
from tests.remote.conftest import refused
from tests.support.sandbox_server import SECRET


def template(*allow):
    return Template(bare_capsule("a").allowing(allow, "allow"), (), has_agent=False)


def test_what_is_more_than_the_template_is_refused_by_name(open_box):
    for arguments, words in (
        ({"allow": ["elsewhere.test"]}, "allow: 'elsewhere.test' is more than the template strict"),
        ({"resources": {"max_open_files": 201}}, "201 is over the 200"),
        ({"resources": {"cgroup_memory_bytes": 5 << 30}}, "cgroup_memory_bytes"),
        ({"resources": {"cgroup_pids_max": 5000}}, "cgroup_pids_max"),
        ({"image": "unlisted"}, "does not offer 'unlisted'"),
        ({"user": "root"}, "has only one user"),
        ({"in_image": True}, "read-only root"),
    ):
        with refused("E-API-005", words):
            open_box("strict", **arguments)


def test_nothing_of_the_servers_can_be_named(sandbox_server, http):
    for name, value in {"manifest": ".", "dockerfile": "Dockerfile", "engine": "docker"}.items():
        with refused("E-API-001", f"{name}: with a url"):
            Sandbox(**sandbox_server.arguments(), **{name: value})
    for name in ("manifest", "dockerfile", "engine", "workdir", "sessions", "mounts", "secrets"):
        answer = http().post(f"{sandbox_server.url}/sandboxes", json={"template": "plain", name: "."})
        assert (answer.status_code, answer.json()["error"]["code"]) == (422, "E-API-001")


def test_a_sandbox_has_its_templates_grants_or_fewer_and_so_has_its_fork(request, open_box, sandbox_server):
    listed = f"localhost:{sandbox_server.listed_servers(request)().port}"
    for_set_up = f"localhost:{sandbox_server.ports[1]}"
    whole, narrow = open_box("strict"), open_box("strict", allow=[], resources={"max_open_files": 100})
    script = f"ulimit -n; curl -sf {listed}"
    assert (whole.exec(script).stdout, listed in whole.allow) == ("200\nhello\n", True)
    with narrow.fork() as fork:
        assert (fork.exec(script).stdout, fork.allow) == ("100\n", [])
    with refused("E-API-005", "is more than the template"):
        narrow.set_allow([listed, for_set_up])
    narrow.set_allow([listed])
    assert narrow.exec(script).stdout == "100\nhello\n"
    assert whole.exec("sleep 100", timeout=1000).timed_out


def test_the_set_up_sees_nothing_of_the_callers_and_the_caller_nothing_of_the_servers(in_project, open_box):
    in_project.write("work/planted", "")
    box = open_box("strict", workdir="work", env={"GREETING": "hello", "NAMED": "${SETUP_TOKEN}"})
    done = box.exec("cat ~/set-up; echo $GREETING $NAMED $SETUP_TOKEN; ls planted; echo mine > cache/file")
    assert done.stdout == "unset cache\nhello ${SETUP_TOKEN}\nplanted\n"
    assert open_box("strict", "bo").exec("ls cache").stdout == ""
    assert SECRET not in box.trace.read_text()
    assert "port_exposed" not in box.trace.read_text()


def test_only_a_template_whose_user_is_root_has_other_users(open_box):
    box = open_box("root", user="nobody", image=TEST_IMAGE)
    assert [box.exec("whoami", user=user).stdout for user in (None, "root")] == ["nobody\n", "root\n"]
    box = open_box("nobody")
    for call in (
        lambda: box.exec("true", user="root"),
        lambda: box.spawn("true", user="0"),
        lambda: box.write_file("a", "", user="nobody:root"),
        lambda: box.download("/etc", "etc", user="root"),
        lambda: open_box("nobody", user="root"),
    ):
        with refused("E-API-003", "has only the user nobody"):
            call()


@pytest.mark.parametrize(
    ("ceiling", "within", "beyond"),
    [
        ("a.test", ["A.test:22", "GET https://a.test/x/**"], ["b.a.test", "*.a.test", "*.*"]),
        ("https://a.test", ["GET https://a.test/x"], ["a.test", "a.test:443", "http://a.test", "https://a.test:8443"]),
        ("*.a.test", ["b.a.test", "*.b.a.test:80"], ["a.test", "*.test", "*.*", "192.0.2.1"]),
        ("*.*", ["a.test", "*.a.test"], ["localhost:80", "192.0.2.1", "192.0.2.0/24", "intranet"]),
        ("192.0.2.0/25:80", ["192.0.2.7:80", "192.0.2.0/26:80"], ["192.0.2.0/24:80", "192.0.2.7", "a.test:80"]),
        (
            "GET https://a.test/docs/**",
            ["HEAD https://a.test/docs/x", "GET https://a.test/docs/*/x/**"],
            ["https://a.test", "https://a.test/docs/**", "GET,POST https://a.test/docs/x", "GET https://a.test/**"],
        ),
        ("https://a.test/*/x", ["PUT https://a.test/b/x"], ["https://a.test/**/x", "https://a.test/b/*"]),
        ("https://a.test/*/**", ["https://a.test/b/**"], ["https://a.test/**"]),
    ],
)
def test_an_entry_must_lie_within_one_of_the_templates(ceiling, within, beyond):
    assert [entry.text for entry in template(ceiling).entries([ceiling, *within])] == [ceiling, *within]
    for entry in beyond:
        with pytest.raises(MurError, match="is more than"):
            template(ceiling).entries([entry])


def test_a_narrower_entry_reaches_no_address_that_the_templates_would_not():
    def policy(ceiling, entry):
        return template(ceiling).narrowed(wire.Settings(allow=[entry])).policy

    named = policy("*.a.test", "inner.a.test")
    verdict = named.check(Destination("inner.a.test", 443), RequestLine("GET", "/"))
    assert verdict.allowed
    assert named.check_address(verdict, ip_address("10.0.0.1")).reason == "private_address"
    assert policy("0.0.0.0/0", "127.0.0.2:80").check(Destination("127.0.0.2", 80)).reason == "local_address"
