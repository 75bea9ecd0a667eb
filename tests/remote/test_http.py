"""The API as any HTTP client sees it, and its OpenAPI document."""

import base64
import os
import re
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import schemathesis
from hypothesis import HealthCheck, settings
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    negative_data_rejection,
    response_schema_conformance,
    status_code_conformance,
)

from murmur.sandbox.remote import wire
from tests.support.project import eventually

DOCUMENT = Path(__file__).parents[2] / "docs/schemas/sandboxes.openapi.json"
CHECKS = [
    schemathesis.checks.not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
    negative_data_rejection,
]

schema = schemathesis.openapi.from_path(DOCUMENT)
schema.config.generation.update(with_security_parameters=False)  # each request gets a real token


def resident_mib(server):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) >> 10


def test_the_published_document_is_the_servers(sandbox_server):
    served = httpx.get(f"{sandbox_server.url}/openapi.json", trust_env=False, timeout=60)
    assert served.text == DOCUMENT.read_text(), "run `make schemas`"


def test_a_request_that_is_sent_twice_has_its_effect_once(open_box, http):
    box, client = open_box(), http()
    calls = f"/{box.session_id}/calls"
    for _ in range(2):
        done = client.post(calls, json={"kind": "exec", "id": "once", "command": "echo ran >> log; cat log"}).json()
        assert (base64.b64decode(done["stdout"]), done["exit"]["exit_code"]) == (b"ran\n", 0)
    client.post(calls, json={"kind": "spawn", "id": "cat", "command": ["cat"]})
    for offset, piece, end in ((0, b"ab", False), (0, b"ab", False), (1, b"bc", True), (1, b"bc", True)):
        client.post(f"{calls}/cat/input", params={"offset": offset, "end": end}, content=piece).raise_for_status()
    eventually(lambda: client.get(f"{calls}/cat").json()["done"])
    reads = [client.get(f"{calls}/cat/output/stdout", params={"offset": offset}) for offset in (0, 0, 2, 0)]
    assert [each.content if each.is_success else each.status_code for each in reads] == [b"abc", b"abc", b"c", 422]
    client.delete(f"{calls}/late")
    assert client.post(calls, json={"kind": "exec", "id": "late", "command": "touch late"}).status_code == 404


def test_a_call_that_nobody_wants_any_more_is_given_up_but_a_background_command_runs_on(http, sandbox_server):
    client = http()
    sandbox = client.post(f"{sandbox_server.url}/sandboxes", json={"template": "plain"}).json()["id"]

    def run(kind, command, wait=20):
        return client.post(f"/{sandbox}/calls", json={"kind": kind, "command": command}, params={"wait": wait}).json()

    run("spawn", "head -c 9000000 /dev/zero; touch lived")
    waiting = run("exec", "sleep 1000", wait=0)["id"]
    eventually(lambda: client.post(f"/{sandbox}/renew", json={"lifetime": 2}) and not run("exec", "ls lived")["stderr"])
    eventually(lambda: client.post(f"/{sandbox}/renew", json={}) and run("exec", "pgrep sleep")["exit"]["exit_code"])
    assert client.get(f"/{sandbox}/calls/{waiting}").status_code == 404
    client.delete(f"/{sandbox}")


def test_output_that_nobody_reads_costs_the_server_little(open_box, http, sandbox_server):
    box, client = open_box(), http()
    box.exec("true")
    before, calls = resident_mib(sandbox_server), f"/{box.session_id}/calls"
    for number in range(30):
        flood = {"kind": "exec", "id": f"flood{number}", "command": "yes", "max_output": 1 << 40}
        assert client.post(calls, json=flood).json()["has_output"]
    assert box.exec("head -c 3000000 /dev/zero").stdout_bytes == bytes(3_000_000)
    assert resident_mib(sandbox_server) - before < 80
    assert client.post(f"{calls}/flood0/input", content=bytes(wire.MAX_INPUT_BYTES + 1)).status_code == 413


def test_a_sandbox_has_room_for_so_many_calls(open_box, http):
    box, client = open_box(), http()
    calls, waiting = f"/{box.session_id}/calls", {"kind": "connect", "port": 1}
    for number in range(wire.MAX_CALLS):
        client.post(calls, json=waiting | {"id": str(number)}).raise_for_status()
    assert client.post(calls, json=waiting).status_code == 429
    client.delete(f"{calls}/0")
    assert box.exec("true").exit_code == 0


@pytest.fixture
def running(open_box, http):
    """The id of a sandbox with no network, and with a command in the background whose call is named `open`."""
    box = open_box(caller="bo", allow=[])
    http("bo").post(f"/{box.session_id}/calls", json={"kind": "spawn", "id": "open", "command": "cat"})
    yield box.session_id
    http("bo").delete(f"/{box.session_id}")
    eventually(lambda: b"session_end" in box.trace.read_bytes() or http("bo").get(f"/{box.session_id}").is_error)


@schema.parametrize()
@settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 15)), suppress_health_check=list(HealthCheck))
def test_generated_requests_get_only_the_answers_that_the_document_lists(case, running, sandbox_server, http):
    for name, (form, known) in {"sandbox_id": (wire.SESSION_ID, running), "call_id": (wire.CALL_ID, "open")}.items():
        if re.fullmatch(form, str((case.path_parameters or {}).get(name, ""))):
            case.path_parameters[name] = known
    with suppress(TypeError, ValueError):  # a wait that is not valid is left as it is
        if case.operation.query.get("wait") and 0 <= float((case.query or {}).get("wait", 0)) <= wire.MAX_WAIT_SECONDS:
            case.query = {**(case.query or {}), "wait": 0.01}
    headers = {"Authorization": f"Bearer {sandbox_server.arguments(caller='bo')['token']}"}
    response = case.call_and_validate(sandbox_server.url, headers=headers, checks=CHECKS)
    if response.status_code == 201:
        http("bo").delete(f"/{response.json()['id']}")
