import time
from contextlib import closing

import pytest

from tests.artifacts.samples import (
    ELSEWHERE,
    HERE,
    configure,
    declare,
    fails,
    install,
    pins,
    sha256,
    state,
    stored,
    succeeds,
    tool,
    wasm,
    write_lock,
)
from tests.support.github import TOKEN, Answer, GitHub

ASSET = "count-1.0.0.mur.zip"
SIGNED_IN = {"GITHUB_TOKEN": TOKEN}


@pytest.fixture
def released(project, github):
    """The asset of a tool that the project declares, in a configured source."""
    configure(project, {"name": "official", "repo": "acme/tools", "token": "${GITHUB_TOKEN}"}, default="official")
    declare(project, "count")
    return github.release("acme/tools", "v1.0.0", {ASSET: tool()})[0]


@pytest.fixture
def other_server():
    with closing(GitHub()) as server:
        server.release("acme/tools", "v1.0.0", {ASSET: tool()})
        yield server


@pytest.mark.parametrize("reference", [(), ("count",), ("count@1.0.0",), ("github:acme/tools@v1.0.0",)])
def test_a_release_is_downloaded_stored_and_pinned(project, github, released, reference):
    github.redirects = bool(reference)
    done = succeeds(project, "install", *reference)
    assert (done.stdout, done.stderr) == ("Installed count@1.0.0\n", f"Downloading {ASSET}\n")
    assert stored(project.folder).read_bytes() == tool()
    assert pins(project) == {"count": ("1.0.0", {"any": sha256(tool())})}


def test_the_default_source_is_tried_first_and_a_bare_name_gets_the_latest_release(project, github):
    configure(project, {"repo": "acme/first"}, {"repo": "acme/chosen"}, default="acme/chosen")
    github.release("acme/first", "v1", {"count-9.0.0.mur.zip": tool(version="9.0.0")})
    github.release("acme/chosen", "old", {ASSET: tool()})
    github.release("acme/chosen", "new", {"count-2.0.0.mur.zip": tool(version="2.0.0"), "count-all-3.mur.zip": b""})
    assert succeeds(project, "install", "count").stdout == "Installed count@2.0.0\n"


def test_this_platforms_build_wins_and_joins_the_others_in_the_lock(project, github, released):
    ours = tool(description="ours")
    builds = {f"count-1.0.0-{HERE}.mur.zip": ours, f"count-1.0.0-{ELSEWHERE}.mur.zip": b"", ASSET: tool()}
    github.release("acme/tools", "1.0.0", builds, digests=False)
    write_lock(project, {"platforms": {ELSEWHERE: "a" * 64}})
    succeeds(project, "install")
    assert pins(project)["count"][1] == {"platforms": {ELSEWHERE: "a" * 64, HERE: sha256(ours)}}


def test_a_whole_release_is_read_page_by_page_without_its_wasm(project, github):
    filler = {f"notes-{index}.txt": b"" for index in range(205)}
    ends = {"lint-1.0.0.mur.zip": wasm("lint"), "murmur-hook-memory-0.4.0.mur.zip": b"", "z-1.0.0.mur.zip": tool("z")}
    github.release("acme/tools", "tools/v1", {ASSET: tool()} | filler | ends)
    done = succeeds(project, "install", "github:acme/tools@tools/v1")
    assert list(pins(project)) == ["count", "z"]
    assert "murmur-hook-memory is built in" in done.stdout
    assert "warning: lint@1.0.0 is WASM" in done.stderr


def test_a_private_repository_needs_the_token_which_only_the_api_sees(project, github, released):
    github.private |= {"acme/tools", "acme/old"}
    github.renamed["acme/old"] = "acme/tools"
    assert "a private repository needs a token" in fails(project, "E-REG-001", "install")
    refused = fails(project, "E-REG-006", "install", env={"GITHUB_TOKEN": "ghp_expired"})
    assert ("401" in refused, "ghp_expired" in refused) == (True, False)
    github.requests.clear()
    succeeds(project, "install", "github:acme/old@v1.0.0", env=SIGNED_IN)
    assert {(each.server, each.authorization) for each in github.requests} == {
        ("api", f"Bearer {TOKEN}"),
        ("storage", None),
    }


def test_a_next_page_on_another_server_gets_no_token(project, github, released, other_server):
    link = {"link": f'<{other_server.url}/repos/acme/tools/releases/0/assets>; rel="next"'}
    github.next_answers = [Answer(200, {"id": 0}), Answer(200, [], link)]
    succeeds(project, "install", env=SIGNED_IN)
    assert {each.authorization for each in other_server.requests} == {None}


def test_a_short_rate_limit_and_a_server_fault_are_waited_out(project, github, released):
    github.next_answers = [Answer(429, headers={"retry-after": 1}), Answer(502)]
    assert "is used up for 1 s; trying again in 1.0 s" in succeeds(project, "install").stderr


def test_a_long_rate_limit_ends_the_install_at_once(project, github, released):
    declare(project, "count", "other")
    limit = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 3000}
    github.next_answers = [Answer(403, {"message": "API rate limit exceeded"}, limit)]
    assert "export GITHUB_TOKEN" in fails(project, "E-REG-006", "install")
    assert len(github.requests) == 1


def test_a_server_that_is_not_github_is_said_to_be_so(project, github, released):
    github.next_answers = [Answer(200, b"<html>Sign in</html>")]
    assert "does not answer as GitHub's API does" in fails(project, "E-REG-006", "install")


def test_a_download_must_have_the_hash_that_the_release_lists(project, released):
    released.data = tool(description="swapped")
    fails(project, "E-REG-002", "install")
    assert state(project) == {}


def test_a_download_must_have_the_hash_that_the_lock_pins(project, released):
    write_lock(project, {"any": "a" * 64})
    before = state(project)
    assert sha256(tool()) in fails(project, "E-REG-005", "install")
    assert state(project) == before


def test_a_download_must_be_what_was_asked_for(project, github, released):
    github.release("acme/tools", "1.0.0", {ASSET: tool("other")})
    assert "holds other@1.0.0" in fails(project, "E-REG-002", "install")


def test_a_stored_copy_that_the_lock_rejects_is_replaced(project, released):
    install(project, tool(description="stale"))
    write_lock(project, {"any": sha256(tool())})
    succeeds(project, "install")
    assert stored(project.folder).read_bytes() == tool()


def test_an_install_killed_during_a_download_changes_nothing(project, github, released):
    github.stalls = True
    process = project.start("install")
    assert github.stalled.wait(60)
    process.kill()
    process.wait()
    assert state(project) == {}


def test_a_users_source_may_name_its_own_server_and_token(project, github, other_server):
    other_server.private.add("acme/tools")
    configure(project, {"repo": "acme/tools", "api_url": other_server.url, "token": "${WORK_TOKEN}"})
    fails(project, "E-REG-001", "install", "count@1.0.0", env=SIGNED_IN)
    succeeds(project, "install", "github:acme/tools@v1.0.0", env={"WORK_TOKEN": TOKEN})
    assert not github.requests


def test_a_project_cannot_choose_the_server(project, released, other_server):
    project.write(".env", f"GITHUB_API_URL={other_server.url}\n")
    source = {"name": "official", "repo": "acme/tools", "api_url": other_server.url}
    project.write(".murmur/config.yaml", {"registry": {"sources": [source]}})
    assert "config.yaml:5: registry.sources[0].api_url" in fails(project, "E-MAN-003", "install", env=SIGNED_IN)
    project.write(".murmur/config.yaml", "")
    succeeds(project, "install", env=SIGNED_IN)
    assert not other_server.requests


def test_a_project_may_add_a_repository_but_not_choose_the_secret(project, github):
    github.release("acme/tools", "v1.0.0", {ASSET: tool()})
    source = {"name": "ours", "repo": "acme/tools", "token": "${MODEL_KEY}"}
    project.write(".murmur/config.yaml", {"registry": {"sources": [source]}})
    done = succeeds(project, "install", "count@1.0.0", env=SIGNED_IN | {"MODEL_KEY": "sk-secret"})
    assert "token: ignored" in done.stderr
    assert {each.authorization for each in github.requests} == {f"Bearer {TOKEN}", None}


def test_a_mistake_in_the_config_has_a_line_and_a_fix(project):
    project.write(".murmur/config.yaml", "registry:\n  sources:\n    - name: official\n      repo: <owner>/<repo>\n")
    message = fails(project, "E-MAN-003", "install", "count@1.0.0")
    assert "config.yaml:4: registry.sources[0].repo" in message
    assert "hint: write owner/repo" in message
