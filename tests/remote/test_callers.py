"""Tokens, quotas, and what one caller can learn of another's sandbox."""

import re

import httpx

from murmur import Sandbox
from tests.remote.conftest import attach, refused
from tests.support.project import eventually


def test_a_token_comes_from_the_argument_or_the_environment(in_project, sandbox_server, monkeypatch):
    arguments = sandbox_server.arguments()
    token = arguments.pop("token")
    for wrong in (None, "wrong"):
        with refused("E-API-005", "token is missing or wrong"):
            Sandbox(**arguments, token=wrong).start()
    monkeypatch.setenv("MURMUR_A2A_TOKEN", token)
    with Sandbox(**arguments) as box:
        assert token not in box.exec("env").stdout
    assert [each.id for each in in_project.sessions()] == [box.session_id]


def test_a_token_is_held_to_its_templates_and_its_quota(open_box, sandbox_server, http):
    with refused("E-API-001", "template: the server has several"):
        Sandbox(**sandbox_server.arguments(None)).start()
    for name in ("strict", "absent"):
        with refused("E-API-005", f"may use none named '{name}'"):
            open_box(name, "cy")
    box = open_box(caller="cy")
    for start in (box.fork, lambda: open_box(caller="cy")):
        with refused("E-API-007", r"quota of sessions at once \(sessions=1\)"):
            start()
    answer = http("cy").post(f"{sandbox_server.url}/sandboxes", json={"template": "plain"})
    assert (answer.status_code, answer.headers["retry-after"]) == (429, "5")
    box.close()
    assert open_box(caller="cy").exec("true").exit_code == 0


def test_another_callers_sandbox_is_as_one_that_does_not_exist_on_every_route(open_box, sandbox_server, http):
    box, absent = open_box(), "ses_" + "0" * 32
    box.spawn("python3 -m http.server 8000")
    url = box.expose(8000)
    http().post(f"/{box.session_id}/calls", json={"kind": "spawn", "id": "known", "command": "sleep 1000"})
    paths = httpx.get(f"{sandbox_server.url}/openapi.json", trust_env=False).json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods if "{sandbox_id}" in path]
    assert len(routes) > 12
    other = http("bo")
    for method, path in routes:
        path = re.sub("{call_id}", "known", path.removeprefix("/sandboxes")).replace("{stream}", "stdout")
        theirs, none = (
            other.request(method, path.format(sandbox_id=each), json={}) for each in (box.session_id, absent)
        )
        assert (theirs.status_code, theirs.text.replace(box.session_id, absent)) == (404, none.text)
    with refused("E-API-006", "there is no sandbox"):
        attach(sandbox_server, box.session_id, "bo").start()
    assert httpx.get(url, trust_env=False, timeout=60).status_code == 200
    assert eventually(lambda: box.exec(["pgrep", "sleep"]).exit_code == 0)


def test_a_bad_argument_for_a_server_is_named(sandbox_server):
    url, session = sandbox_server.url, "ses_" + "0" * 32
    for words, arguments in {
        "token: it needs a url": {"token": "a"},
        "attach: it needs a url": {"attach": session},
        "url: it is not the address": {"url": "localhost:8080"},
        "url: it is not the address of a server\n[^@]*$": {"url": "https://me:password@a.test"},
        "token: it holds a space": {"url": url, "token": "a b"},
        "lifetime: 0 is not": {"url": url, "lifetime": 0},
        "attach: '../a' is not a session's id": {"url": url, "attach": "../a"},
        "image: a sandbox that is attached to has started": {"url": url, "attach": session, "image": "a"},
    }.items():
        with refused("E-API-001", words):
            Sandbox(**arguments)
