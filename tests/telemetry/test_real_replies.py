"""The stand-in and `mur topology`, against answers that were recorded from Tempo 2.9.0.

That Tempo held a lead's task, the worker's task that it called, and a task that failed.
"""

import base64
import json
import re
from pathlib import Path

import httpx
import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.a2a.capsules import delegate
from tests.rig.rigs import REPOSITORY, arrows, case, rig_test, scripted, write_rig
from tests.support.project import bash
from tests.support.tempo import PROTOBUF, Server, Tempo
from tests.telemetry.recordings import draw

REPLIES = {path.stem: json.loads(path.read_text()) for path in Path(__file__).with_name("tempo_replies").glob("*.json")}
LEAD, WORKER = (REPLIES[name] for name in ("trace-v1-exported-twice", "trace-v1"))


def failed_task():
    """Its trace was not fetched, so it is made from what the search told of it."""

    def texts(values):
        return [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]

    def as_json(digits):
        return base64.b64encode(bytes.fromhex(digits)).decode()

    times = {"startTimeUnixNano": 1798365764060000000, "endTimeUnixNano": 1798365764149000000}
    both = times | {"traceId": as_json("65771a18a04f255514181222790e382b")}
    root = both | {"spanId": as_json("091c74831cc4e504"), "name": "capsule.session"}
    root["attributes"] = texts({"service.name": "my-capsule", "exit_status": "failed"})
    root["status"] = {"code": "STATUS_CODE_ERROR", "message": "127.0.0.1:18701 answered 400: mock refuses"}
    child = both | {"spanId": as_json("01" * 8), "parentSpanId": root["spanId"], "name": "capsule.inference"}
    return [
        {"resource": {"attributes": texts({"service.name": "my-capsule"})}, "scopeSpans": [{"spans": [root, child]}]}
    ]


def as_sent(batches):
    """The request of an SDK, which has flags, and its own order of a resource's attributes."""
    export = ParseDict({"resourceSpans": batches}, ExportTraceServiceRequest())
    for batch in export.resource_spans:
        batch.resource.attributes.reverse()
        for span in batch.scope_spans[0].spans:
            for flagged in (span, *span.links):
                flagged.flags = 256
    return export.SerializeToString()


@pytest.fixture(scope="module")
def loaded():
    with Tempo() as tempo, httpx.Client(base_url=tempo.url, trust_env=False) as client:
        for batches in (LEAD["body"]["batches"], WORKER["body"]["batches"], LEAD["body"]["batches"], failed_task()):
            sent = client.post(
                f"{tempo.otlp_url}/v1/traces", content=as_sent(batches), headers={"content-type": PROTOBUF}
            )
            sent.raise_for_status()
        yield client


def comparable(value):
    """Without what depends on Tempo's storage: the bytes that it read, and the order of a hit's attributes."""
    if isinstance(value, list):
        return list(map(comparable, value))
    if not isinstance(value, dict):
        return value
    value = {key: type(each) if key == "inspectedBytes" else comparable(each) for key, each in value.items()}
    return value | {"attributes": sorted(value["attributes"], key=str)} if "spanID" in value else value


@pytest.mark.parametrize("name", sorted(REPLIES))
def test_the_stand_in_answers_as_tempo_did(loaded, name):
    real = REPLIES[name]
    answer = loaded.get(real["request"]["path"], params=real["request"]["query"])
    body = answer.json() if answer.is_success else answer.text
    assert (answer.status_code, comparable(body)) == (real["status"], comparable(real["body"]))


@pytest.mark.usefixtures("topology_enabled")
def test_the_topology_is_drawn_from_tempos_own_answers(project):
    searches = iter(["search-root-task", "search-called-task"])

    def answer(request):
        if request.path == "/api/search":  # a window of three weeks takes three
            return 200, REPLIES[next(searches, "search-empty")]["body"]
        traces = {each["request"]["path"]: each["body"] for each in (LEAD, WORKER)}
        return 200, "ready\n" if request.path == "/ready" else traces[request.path]

    with Server(answer) as tempo:
        data = draw(project, "--otel-endpoint", tempo.url, "--window", "21d")

    assert arrows(data) == ["lead -> worker"]
    keys = ("capsule_name", "exit_status", "duration_ms", "inference_ms", "tool_ms", "shell_ms")
    assert [[node[key] for key in keys] for node in data["nodes"]] == [
        ["lead", "ok", 145, 1, 129, 0],
        ["worker", "ok", 79, 2, 66, 66],
    ]


@pytest.mark.parametrize(("propagation", "descendants"), [("task", 0), ("w3c", 2)])
def test_the_queries_of_the_manual_find_a_called_task_and_its_tool_calls(project, tempo, propagation, descendants):
    def found(query):
        hits = httpx.get(f"{tempo.url}/api/search", params={"q": query}, trust_env=False).json()["traces"]
        return [span["spanID"] for hit in hits for span in hit["spanSets"][0]["spans"]]

    members = {
        "lead": scripted(delegate("my-capsule"), "done", calls=["my-capsule"]),
        "my-capsule": scripted(bash("true", "curl -s http://denied.test"), "ok"),
    }
    write_rig(project, members, case(), observability={"otel_endpoint": tempo.otlp_url, "propagation": propagation})
    rig_test(project)

    rows = re.findall(r"(?m)^\| `(\{.*\})` \| (.*) \|$", (REPOSITORY / "docs/guides/observability.md").read_text())
    assert all(found(query) for query, _ in rows)
    (query,) = [query for query, finds in rows if "tool calls" in finds]
    calls = [span for span in tempo.spans("capsule.tool_call") if span.attributes["tool_name"] == "bash"]
    assert len(calls) == 2
    assert found(query) == [span.span_id for span in calls]
    assert len(found('{resource.service.name="my-capsule"} >> {name="capsule.tool_call"}')) == descendants
