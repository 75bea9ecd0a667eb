import asyncio
import signal
import threading
import time

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from murmur.engines.docker.daemon import Daemon
from murmur.telemetry.endpoints import Endpoint
from murmur.telemetry.live import LiveExport
from murmur.trace.events import SessionStart, TaskEnd, TaskStart
from tests.support.project import bash, eventually
from tests.support.servers import free_port
from tests.support.tempo import PROTOBUF, Server, Tempo
from tests.telemetry.recordings import export

SLACK_SECONDS = 2


def sending_to(url):
    return {"observability": {"otel_endpoint": url}}


@pytest.fixture
def hanging():
    released = threading.Event()
    with Server(lambda _: (released.wait(), (503, ""))[1]) as server:
        yield server
        released.set()


def test_a_run_becomes_one_trace_and_a_later_export_repeats_it(project, tempo):
    session = project.commands("sleep 0.2", "curl -s http://denied.test; exit 3", **sending_to(tempo.otlp_url))

    live = tempo.spans()
    task, (root, *children) = session.event("task_start"), live
    assert (root.name, root.trace_id, root.span_id) == ("capsule.session", task["trace_id"], task["span_id"])
    assert (root.parent_span_id, root.error, root.end_ms) == ("", None, session.event("task_end")["timestamp"])
    identity = {"service.name": "tester", "service.version": "1.0.0"}
    assert root.resource.items() >= identity.items()
    assert root.attributes.items() >= (identity | {"exit_status": "ok", "murmur.session_id": session.id}).items()
    assert root.attributes["model"] == session.event("session_start")["model"]
    assert {(span.trace_id, span.parent_span_id) for span in children} == {(root.trace_id, root.span_id)}
    assert all(root.start_ms <= span.start_ms <= span.end_ms <= root.end_ms for span in children)

    turns = [span.attributes for span in tempo.spans("capsule.inference")]
    expected = [(0, "tool_call", "bash"), (1, "tool_call", "bash"), (2, "end_turn", None)]
    assert [(turn["turn"], turn["decision"], turn.get("tool_name")) for turn in turns] == expected
    assert turns[0]["gen_ai.usage.input_tokens"] == turns[0]["input_tokens"] > 0
    assert [span.attributes["gen_ai.tool.name"] for span in tempo.spans("capsule.tool_call")] == ["bash", "bash"]
    slept, failed = tempo.spans("capsule.shell")
    assert slept.end_ms - slept.start_ms == session.events("shell")[0]["duration_ms"] >= 200
    assert (slept.attributes["command"], slept.error, failed.error) == ("sleep 0.2", None, "exit code 3")
    (denial,) = tempo.spans("capsule.network")
    assert (denial.attributes["decision"], denial.attributes["host"]) == ("denied", "denied.test")
    assert denial.error

    export(project, tempo)
    assert [vars(span) | {"resource": None} for span in tempo.spans()[len(live) :]] == [
        vars(span) | {"resource": None} for span in live
    ]


def test_a_task_is_sent_when_it_ends_while_its_session_stays(project, tempo):
    project.scripted(lifecycle={"task_acceptance": "queue", "after_task": "sleep"}, **sending_to(tempo.otlp_url))
    process, _, _ = project.start_session("--task", "Go.")

    eventually(tempo.spans)
    assert process.poll() is None
    process.terminate()
    assert process.wait() == 0
    assert [span.attributes["exit_status"] for span in tempo.spans("capsule.session")] == ["ok"]


def test_sigterm_sends_the_task_that_it_cuts_short(project, tempo):
    project.scripted([bash("touch started; sleep 100")], **sending_to(tempo.otlp_url))
    process, session, _ = project.start_session("--task", "Go.")
    eventually((session.folder / "started").exists)

    process.terminate()

    assert process.wait() == 128 + signal.SIGTERM
    assert [span.attributes["exit_status"] for span in tempo.spans("capsule.session")] == ["canceled"]
    assert len(tempo.spans("capsule.shell")) == 1


def test_ctrl_c_removes_the_container_before_it_waits_for_a_hanging_collector(project, hanging):
    project.use_engine("docker")
    project.scripted([bash("touch started; sleep 100")], **sending_to(hanging.url))
    process, session, _ = project.start_session("--task", "Go.")
    eventually((session.folder / "started").exists)
    api, ours = Daemon.connect().api, {"label": f"murmur.session={session.id}"}
    assert api.containers(filters=ours)

    process.send_signal(signal.SIGINT)

    eventually(lambda: not api.containers(filters=ours))
    gone = time.monotonic()
    assert process.poll() is None
    assert process.wait() == 128 + signal.SIGINT
    assert time.monotonic() - gone < 3 + SLACK_SECONDS
    assert process.stderr.read().count("warning:") == 1


REJECTION = ExportTraceServiceResponse(partial_success={"rejected_spans": 2, "error_message": "too old"})


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (None, "connection refused"),
        ((503, ""), "503"),
        ((401, ""), "OTEL_EXPORTER_OTLP_HEADERS"),
        ((302, ""), "302"),
        ((200, REJECTION.SerializeToString(), PROTOBUF), "rejected 2 span(s): too old"),
    ],
)
def test_a_bad_collector_costs_one_warning_and_at_most_three_seconds(project, answer, reason):
    with Server(lambda _: answer) as server:
        port = server.port if answer else free_port()
        project.scripted(**sending_to(f"http://user:hunter2@127.0.0.1:{port}"))
        done = project.mur("run", "--task", "Go.")
        ended = time.time()

    (session,) = project.sessions()
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "status:  ok")
    assert ended - session.event("session_end")["timestamp"] / 1000 < 3 + SLACK_SECONDS
    warning, hint = done.stderr.splitlines()
    assert warning.startswith("warning: cannot send spans")
    assert reason in done.stderr
    assert "mur trace export" in hint
    log = (session.folder / "logs" / "otel.log").read_text()
    assert "cannot send spans" in log
    assert "hunter2" not in done.stderr + log


def test_a_collector_that_was_down_for_one_task_gets_the_next(tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "2")
    port, notices = free_port(), []
    endpoint = Endpoint.parse(f"http://127.0.0.1:{port}/v1/traces")

    async def session():
        observe = LiveExport(endpoint, tmp_path / "trace.jsonl", tmp_path / "otel.log", None, notices.append)
        for event in (SessionStart(), TaskStart(task_id="lost"), TaskEnd(exit_status="ok")):
            observe(event)
        while not notices:
            await asyncio.sleep(0.02)
        with Tempo(otlp=("127.0.0.1", port)) as tempo:
            observe(TaskStart(task_id="kept"))
            observe(TaskEnd(exit_status="ok"))
            await observe.close()
        return tempo.spans()

    assert [span.attributes["murmur.task_id"] for span in asyncio.run(session())] == ["kept"]
    assert len(notices) == 1


def test_the_standard_variables_reach_a_vendors_collector(project, tempo):
    project.scripted()
    with Server(lambda _: (502, "")) as proxy:
        project.run(
            env={
                "OTEL_EXPORTER_OTLP_ENDPOINT": tempo.otlp_url + "/",
                "OTEL_EXPORTER_OTLP_HEADERS": "x-api-key=s3cret,authorization=Basic%20abc",
                "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
                "OTEL_RESOURCE_ATTRIBUTES": "deployment.environment=ci",
                "OTEL_SERVICE_NAME": "fleet",
                "http_proxy": proxy.url,
            }
        )

    (request,) = tempo.receiver.requests
    expected = {"x-api-key": "s3cret", "authorization": "Basic abc", "content-encoding": "gzip"}
    assert request.headers.items() >= expected.items()
    (root,) = tempo.spans("capsule.session")
    assert (root.resource["deployment.environment"], root.resource["service.name"]) == ("ci", "fleet")
    assert not proxy.requests


@pytest.mark.parametrize("how", ["no endpoint", "blank", "disabled"])
def test_a_run_that_exports_nothing_never_imports_opentelemetry(project, tempo, how):
    manifest, env = {
        "no endpoint": ({}, {}),
        "blank": (sending_to(""), {"OTEL_EXPORTER_OTLP_ENDPOINT": tempo.otlp_url}),
        "disabled": (sending_to(tempo.otlp_url), {"OTEL_SDK_DISABLED": "true"}),
    }[how]
    project.scripted(**manifest)

    done = project.mur("run", "--task", "Go.", env=env | {"PYTHONPROFILEIMPORTTIME": "1"})

    assert done.returncode == 0
    assert "murmur.sandbox.spans" in done.stderr
    assert "opentelemetry" not in done.stderr
    assert not tempo.receiver.requests


@pytest.mark.parametrize("endpoint", ["localhost:4318", "http://", "http://a b", "${UNSET_ENDPOINT}"])
def test_a_manifest_with_a_bad_endpoint_is_refused_by_line(project, endpoint):
    project.scripted(**sending_to(endpoint))

    done = project.mur("run", "--task", "Go.")

    assert done.returncode == 1
    assert "error[E-MAN-003]: murmur.yaml:" in done.stderr
    assert "observability.otel_endpoint" in done.stderr
    assert not project.sessions()
