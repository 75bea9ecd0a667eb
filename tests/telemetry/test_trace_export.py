import fcntl

import pytest

from tests.support.servers import free_port
from tests.support.tempo import Server, Tempo
from tests.telemetry.recordings import export, record, write_trace

START = ("session_start", {"timestamp": 1000, "capsule_name": "old", "capsule_version": "1", "model": "m"})
TRACE, SPAN = "ab" * 16, "cd" * 8


def task(name, *events, start=1000, status="ok"):
    return [
        ("task_start", {"timestamp": start, "task_id": name}),
        *events,
        ("task_end", {"timestamp": start + 500, "task_id": name, "exit_status": status}),
    ]


def test_a_trace_with_no_ids_or_times_gets_the_same_ones_each_time(project):
    project.start_cold()
    events = [
        ("session_start", {"capsule_name": "old"}),
        ("inference", {"turn": 1}),
        ("tool_call", {"turn": 1, "tool_name": "bash", "duration_ms": 40, "status": "error"}),
        ("session_end", {"exit_status": "ok", "duration_ms": 900}),
    ]
    write_trace(project, events, "ses_019ed2af53da75c2aefee84ee10c34af")

    with Tempo() as first, Tempo() as second:
        export(project, first)
        export(project, second)

    assert [(span.trace_id, span.span_id) for span in first.spans()] == [
        (s.trace_id, s.span_id) for s in second.spans()
    ]
    root, _, tool = first.spans()
    assert len({span.span_id for span in first.spans()}) == 3
    assert (root.start_ms, root.end_ms - root.start_ms) == (0x019ED2AF53DA, 900)
    assert (tool.end_ms - tool.start_ms, tool.error) == (40, "the call failed")


def test_each_task_is_a_trace_and_a_late_connection_joins_its_own(project, tempo):
    late = ("network", {"timestamp": 2100, "task_id": "one", "decision": "allowed", "duration_ms": 900})
    end = ("session_end", {"timestamp": 2600, "exit_status": "failed"})
    write_trace(project, [START, *task("one"), *task("two", late, start=2000, status="failed"), end])

    export(project, tempo)

    one, two = tempo.spans("capsule.session")
    assert one.trace_id != two.trace_id
    assert (one.error, two.error, two.start_ms) == (None, "failed", 2000)
    assert tempo.spans("capsule.network")[0].parent_span_id == one.span_id


def test_a_session_that_failed_before_any_task_still_has_a_span(project, tempo):
    write_trace(project, [START, ("session_end", {"timestamp": 1200, "exit_status": "failed", "error": "no python3"})])

    export(project, tempo)

    assert [(span.name, span.error) for span in tempo.spans()] == [("capsule.session", "no python3")]


def test_a_caller_gives_the_parent_and_a_link_but_not_the_trace_id(project, tempo):
    header = f"00-{TRACE}-{SPAN}-01"
    sender = write_trace(project, [START, *task("a", ("a2a_send", {"timestamp": 1100, "traceparent": header}))])
    received = ("a2a_task_received", {"timestamp": 1100, "task_id": "b", "traceparent_from_caller": header})
    receiver = write_trace(project, [START, received, *task("b", start=1100)])

    export(project, tempo, sender, receiver)

    caller, callee = tempo.spans()
    assert (caller.trace_id, caller.span_id) == (TRACE, SPAN)
    assert (callee.parent_span_id, callee.links) == (SPAN, [(TRACE, SPAN)])
    assert callee.trace_id != TRACE


def test_a_callers_malformed_header_gives_no_parent(project, tempo):
    received = ("a2a_task_received", {"task_id": "b", "traceparent_from_caller": f"00-{TRACE}-{SPAN}-zz"})
    write_trace(project, [START, received, *task("b")])

    export(project, tempo)

    assert [(span.parent_span_id, span.links) for span in tempo.spans()] == [("", [])]


def test_costs_compactions_and_awkward_commands_are_sent(project, tempo):
    steps = [
        *[("inference", {"timestamp": 1100, "cost_usd": cost}) for cost in (0.25, 0.5)],
        ("shell", {"timestamp": 1200, "command": "\ud83d" + "é" * 500}),
        ("compaction", {"timestamp": 1300, "tokens_before": 990, "tokens_after": 120}),
    ]
    write_trace(project, [START, *task("a", *steps)])

    export(project, tempo)

    assert [span.attributes.get("cost_usd") for span in tempo.spans()] == [0.75, 0.25, 0.5, None, None]
    assert tempo.spans("capsule.shell")[0].attributes["command"] == "?" + "é" * 199
    assert tempo.spans("capsule.compaction")[0].attributes == {"tokens_before": 990, "tokens_after": 120}


def test_a_long_task_arrives_whole(project, tempo):
    write_trace(project, [START, *task("a", *[("inference", {"timestamp": 1100, "turn": n}) for n in range(1500)])])

    assert "1501 span(s) sent" in export(project, tempo).stdout
    assert len({span.span_id for span in tempo.spans()}) == 1501


def test_an_unfinished_task_is_held_back_while_it_runs_and_sent_once_it_cannot_end(project, tempo):
    with open(record(project, status=None).path) as trace:
        fcntl.flock(trace, fcntl.LOCK_EX)
        assert "still running" in export(project, tempo).stderr
        assert not tempo.spans()

    export(project, tempo)

    assert [span.attributes["exit_status"] for span in tempo.spans("capsule.session")] == ["interrupted"]


def test_the_endpoint_is_the_manifests_then_the_environments_then_the_stacks(project):
    record(project)
    with Tempo() as named, Tempo() as standard, Tempo() as stack:
        project.env["MURMUR_OTLP_PORT"] = str(stack.receiver.port)
        project.mur("trace", "export")
        project.env["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = f"{standard.otlp_url}/v1/traces"
        project.mur("trace", "export")
        project.scripted(observability={"otel_endpoint": "${COLLECTOR}"})
        project.mur("trace", "export", env={"COLLECTOR": named.otlp_url})

    assert [len(each.spans("capsule.session")) for each in (named, standard, stack)] == [1, 1, 1]


def test_the_sampler_decides_what_is_sent(project, tempo):
    record(project)
    project.env["OTEL_TRACES_SAMPLER"] = "always_off"

    assert "0 span(s) sent" in export(project, tempo).stdout
    assert not tempo.spans()


@pytest.mark.parametrize("fault", ["connection refused", "404", "a web page"])
def test_an_export_that_fails_says_why(project, tempo, fault):
    record(project)
    with Server(lambda _: (200, "<html>", "text/html")) as site:
        url = {"404": tempo.url, "a web page": site.url}.get(fault, f"http://127.0.0.1:{free_port()}")
        done = project.mur("trace", "export", "--otel-endpoint", url, env={"OTEL_EXPORTER_OTLP_TIMEOUT": "2"})

    assert done.returncode == 1
    assert done.stderr.startswith("error[E-OBS-001]")
    assert fault in done.stderr


def test_a_broken_trace_stops_the_export_before_any_is_sent(project, tempo):
    good, empty = record(project).path, project.write("empty.jsonl", "")

    done = project.mur("trace", "export", "--otel-endpoint", tempo.otlp_url, good, empty)

    assert "error[E-TRC-001]" in done.stderr
    assert not tempo.spans()
