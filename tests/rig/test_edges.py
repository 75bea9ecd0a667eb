"""Calls between capsules, as edges in the topology that Tempo gives."""

import json
import subprocess

import pytest

from tests.a2a.capsules import SLEEPS, delegate
from tests.rig.rigs import arrows, case, graph, rig_test, scripted, write_rig
from tests.support.project import Project
from tests.support.tempo import Tempo
from tests.telemetry.recordings import draw

LINK_BY_HAND = r"""
now=$(date +%s)
trace=$(curl -sfG "$TEMPO/api/search" -d limit=10 -d start=$((now - 3600)) -d end=$((now + 1)) \
  --data-urlencode 'q={ name = "capsule.session" && resource.service.name = "ping-capsule" }' \
  | jq -r '.traces | max_by(.startTimeUnixNano).traceID')
trace=$(printf '%032s' "$trace" | tr ' ' 0)
span=$(curl -sf "$TEMPO/api/traces/$trace" \
  | jq -r 'first(.batches[].scopeSpans[].spans[] | select(.name == "capsule.session")).spanId' \
  | base64 -d | od -An -v -tx1 | tr -d ' ')

mur run --manifest worker/murmur.yaml > worker.log 2>&1 &
worker=$!
trap 'kill $worker 2>/dev/null || true' EXIT
until url=$(grep -s 'murmur: url' worker.log | awk '{print $3}'); do kill -0 $worker; sleep 0.1; done

call() { curl -sf "http://$url" -H 'Content-Type: application/json' "$@"; }
task=$(call -H "traceparent: 00-$trace-$span-01" -d '{"jsonrpc": "2.0", "id": 1, "method": "message/send", "params":
  {"message": {"messageId": "msg-001", "contextId": "ctx-001", "role": "user", "parts": [{"text": "Say pong."}]}}}' \
  | jq -r .result.id)
get=$(jq -n --arg id "$task" '{jsonrpc: "2.0", id: 2, method: "tasks/get", params: {id: $id}}')
while [[ $(call -d "$get" | jq -r .result.status.state) =~ submitted|working ]]; do sleep 0.1; done
kill $worker
wait $worker

mur topology --otel-endpoint "$TEMPO" --output two.html >&2
grep -o 'window\.TOPOLOGY_DATA = {.*}' two.html | sed 's/window\.TOPOLOGY_DATA = //' | jq .
"""


@pytest.fixture
def tempo(project):
    assert project.mur("beta", "enable", "topology").returncode == 0
    with Tempo() as tempo:
        yield tempo


def test_a_traceparent_sent_with_curl_gives_two_nodes_and_one_edge(project, tempo):
    exports = {"observability": {"otel_endpoint": tempo.otlp_url}}
    project.scripted(name="ping-capsule", **exports)
    ping = project.run().event("task_start")["trace_id"]
    worker = Project(project.folder / "worker", project.home)
    worker.scripted(["pong"], name="echo-worker", **exports, **SLEEPS)

    env = project.shell_env() | {"TEMPO": tempo.url}
    command = ["bash", "-eo", "pipefail", "-c", LINK_BY_HAND]
    done = subprocess.run(command, cwd=project.folder, env=env, capture_output=True, text=True, timeout=120)

    assert done.returncode == 0, done.stderr
    data, echo = json.loads(done.stdout), worker.sessions()[0].event("task_start")["trace_id"]
    nodes = [(node["capsule_name"], node["exit_status"]) for node in data["nodes"]]
    assert nodes == [("ping-capsule", "ok"), ("echo-worker", "ok")]
    assert data["edges"] == [{"from": ping, "to": echo, "weight": 1}]
    assert "2 session(s)" in (project.folder / "two.html").read_text()


@pytest.mark.parametrize(("propagation", "traces"), [("task", 3), ("w3c", 1)])
def test_a_chain_of_three_gives_two_edges_however_the_trace_is_passed_on(project, tempo, propagation, traces):
    members = {
        "a": scripted(delegate("b"), "from a", calls=["b"]),
        "b": scripted(delegate("c"), "from b", calls=["c"]),
        "c": scripted("from c"),
    }
    write_rig(project, members, case(), observability={"otel_endpoint": tempo.otlp_url, "propagation": propagation})
    rig_test(project)

    data, spans = draw(project, "--otel-endpoint", tempo.url), tempo.spans("capsule.session")
    assert arrows(data) == ["a -> b", "b -> c"]
    assert data == graph(project.folder)
    assert len({span.trace_id for span in spans}) == traces
    ids = {f"{span.trace_id}:{span.span_id}" if propagation == "w3c" else span.trace_id for span in spans}
    assert {node["id"] for node in data["nodes"]} == ids
