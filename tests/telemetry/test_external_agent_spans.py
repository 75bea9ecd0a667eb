"""The spans and the topology of an agent that runs its own tools."""

import time

from tests.support.small_agent import run_agent
from tests.telemetry.recordings import draw, export, write_trace


def test_spans_name_the_agent_its_models_and_what_it_only_reported(project, tempo):
    run_agent(project, observability={"otel_endpoint": tempo.otlp_url})
    live = tempo.spans()
    root, *children = live
    assert (root.attributes["agent"], root.attributes["model"], root.error) == ("python3", "large", None)
    assert all(root.start_ms <= span.start_ms <= span.end_ms <= root.end_ms for span in children)
    turns = [span.attributes for span in tempo.spans("capsule.inference")]
    assert [(turn["model"], turn["gen_ai.request.model"]) for turn in turns] == [("small",) * 2, *[("large",) * 2] * 2]
    calls = [
        (span.attributes["status"], span.attributes["reported"], span.error)
        for span in tempo.spans("capsule.tool_call")
    ]
    assert calls == [("ok", True, None), ("error", True, "the call failed"), ("unknown", True, None)]
    refused, removed = tempo.spans("capsule.gateway")
    assert (refused.error.startswith("refused: "), removed.error) == (True, None)
    assert [span.attributes["agent"] for span in tempo.spans("capsule.shell")] == ["python3"]

    export(project, tempo)
    assert [(span.span_id, span.attributes) for span in tempo.spans()[len(live) :]] == [
        (span.span_id, span.attributes) for span in live
    ]


def test_time_in_which_turns_overlap_counts_once(project, tempo, topology_enabled, page):
    start = int(time.time() * 1000) - 60_000

    def during(begin, end, **fields):
        return {"timestamp": start + end, "duration_ms": end - begin} | fields

    events = [
        ("session_start", {"timestamp": start, "capsule_name": "coder", "agent": "claude"}),
        ("task_start", {"timestamp": start, "task_id": "tsk_1"}),
        ("inference", during(200, 400, turn=0)),
        ("inference", during(100, 600, turn=1, interrupted=True)),
        ("tool_call", during(400, 700, turn=0, reported=True, status="ok")),
        ("tool_call", during(600, 1000, turn=1, reported=True, status="unknown")),
        ("shell", during(0, 1000, command="claude")),
        ("task_end", during(0, 1000, task_id="tsk_1", exit_status="ok")),
    ]
    export(project, tempo, write_trace(project, events))
    times = [(span.start_ms - start, span.end_ms - start) for span in tempo.spans()]
    assert times == [(0, 1000), (200, 400), (100, 600), (400, 700), (600, 600), (0, 1000)]
    assert [span.attributes.get("interrupted") for span in tempo.spans("capsule.inference")] == [None, True]

    (node,) = draw(project, "--workdir", ".")["nodes"]
    assert node.items() >= {"agent": "claude", "inference_ms": 500, "tool_ms": 300, "shell_ms": 0}.items()
    page.goto((project.folder / "topology.html").as_uri())
    page.locator(".node").hover()
    assert all(text in page.locator("#tooltip").inner_text() for text in ("claude", "300 ms, as reported"))
