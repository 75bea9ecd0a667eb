import json
import subprocess
import threading
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from tests.support.project import bash, eventually
from tests.support.servers import free_port
from tests.support.tempo import Server, Tempo
from tests.telemetry.recordings import draw, export, page_data, record

pytestmark = pytest.mark.usefixtures("topology_enabled")

DAY = 86400


def shell(project, script):
    done = subprocess.run(["bash", "-ec", script], cwd=project.folder, env=project.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def names(data):
    return sorted(node["capsule_name"] for node in data["nodes"])


def both_graphs(project, tempo, *arguments):
    export(project, tempo, *(session.folder for session in project.sessions()))
    data = draw(project, "--otel-endpoint", tempo.url, *arguments)
    assert data == draw(project, "--workdir", "workdir", *arguments)
    return data


def test_curl_and_jq_find_a_real_run_and_both_sources_draw_it_alike(project, tempo):
    session = project.commands("true", name="ping-capsule", observability={"otel_endpoint": tempo.otlp_url})
    task = session.event("task_start")

    for query in ("%7Bname%3D%22capsule.session%22%7D", "%7B+name+%3D+%22capsule.session%22+%7D"):
        assert shell(project, f"curl -s '{tempo.url}/api/search?q={query}' | jq '.traces | length'") == "1"
    for query, count in {
        '{resource.service.name="ping-capsule"}': "1",
        '{resource.service.name="ping-capsule" && .exit_status="ok"}': "1",
        '{resource.service.name="ping-capsule" && .exit_status="failed"}': "0",
        '{resource.service.name="ping-capsule"} >> {name="capsule.tool_call"}': "1",
    }.items():
        search = f"curl -sfG {tempo.url}/api/search --data-urlencode 'q={query}' | jq '.traces | length'"
        assert shell(project, search) == count
    spans = f"curl -s {tempo.url}/api/traces/{task['trace_id']} | jq -r '.batches[].scopeSpans[].spans[]"
    decode = """| select(.name=="capsule.session").spanId' | base64 -d | od -An -v -tx1 | tr -d ' '"""
    assert shell(project, spans + decode) == task["span_id"]

    done = project.mur("topology", "--otel-endpoint", tempo.url, "--output", "page.html")
    assert done.stdout == "murmur: topology written to page.html\n"
    assert "Time window: 1h — 1 session(s)" in (project.folder / "page.html").read_text()
    extract = r"grep -o 'window\.TOPOLOGY_DATA = {.*}' page.html | sed 's/window\.TOPOLOGY_DATA = //' | jq ."
    data = json.loads(shell(project, extract))
    (root,) = tempo.spans("capsule.session")
    node = {
        "id": task["trace_id"],
        "capsule_name": "ping-capsule",
        "capsule_version": "1.0.0",
        "exit_status": "ok",
        "start_time_ms": root.start_ms,
        "duration_ms": root.end_ms - root.start_ms,
        "inference_ms": sum(event["duration_ms"] for event in session.events("inference")),
        "tool_ms": session.event("tool_call")["duration_ms"],
        "shell_ms": session.event("shell")["duration_ms"],
    }
    assert data == {"nodes": [node], "edges": []} == draw(project, "--workdir", "workdir")


def test_an_edge_leads_from_a_caller_whose_id_starts_with_zeros(project, tempo):
    ping = record(project, "ping", trace_id="000" + "a" * 29)
    echo = record(project, "echo", caller=ping)

    assert both_graphs(project, tempo)["edges"] == [{"from": ping.trace_id, "to": echo.trace_id, "weight": 1}]


def test_tasks_that_share_a_trace_are_a_node_each_with_their_own_times(project, tempo):
    lead = record(project, "lead", ago=60)
    worker = record(project, "worker", ago=50, caller=lead, trace_id=lead.trace_id)
    last = record(project, "last", ago=40, caller=worker)

    data = both_graphs(project, tempo)

    ids = [f"{lead.trace_id}:{lead.span_id}", f"{lead.trace_id}:{worker.span_id}", last.trace_id]
    assert [node["id"] for node in data["nodes"]] == ids
    assert [(edge["from"], edge["to"]) for edge in data["edges"]] == [(ids[0], ids[1]), (ids[1], ids[2])]
    assert {node["inference_ms"] for node in data["nodes"]} == {601}


def test_a_session_that_was_sent_twice_counts_once(project, tempo):
    export(project, tempo, record(project).path)

    assert [node["tool_ms"] for node in both_graphs(project, tempo)["nodes"]] == [250]


def test_a_window_of_many_weeks_loses_nothing_and_leaves_out_what_is_older(project, tempo):
    record(project, "recent", caller=record(project, "too-old", ago=40 * DAY))
    for days in (6, 9, 23, 29):
        record(project, f"day-{days:02}", ago=days * DAY)

    data = both_graphs(project, tempo, "--window", "30d")

    assert (names(data), data["edges"]) == (["day-06", "day-09", "day-23", "day-29", "recent"], [])


@pytest.mark.parametrize("crowd", ["spread out", "all at once"])
def test_more_than_500_sessions_lose_nothing(project, tempo, crowd):
    for number in range(520):
        record(project, **({"ago": 10 + 6 * number} if crowd == "spread out" else {"ago": 3000, "seconds": 2900}))

    assert len(both_graphs(project, tempo)["nodes"]) == 520
    assert sum(request.path == "/api/search" for request in tempo.api.requests) < 10


def test_traces_are_fetched_together_and_one_that_fails_only_warns(project, tempo):
    lost, *_ = recordings = [record(project, name) for name in ("lost", "b", "c")]
    export(project, tempo, *(each.path for each in recordings))
    together = threading.Barrier(3, timeout=20)

    def answer(request):
        if request.path.startswith("/api/traces/"):
            together.wait()
        return (500, "out of memory") if lost.trace_id in request.path else tempo.answer(request)

    tempo.api.answer = answer
    done = project.mur("topology", "--output", "page.html", env={"MURMUR_OTEL_ENDPOINT": tempo.url})

    assert done.stderr.startswith("warning: 1 of 3 trace(s) could not be fetched")
    assert names(page_data((project.folder / "page.html").read_text())) == ["b", "c"]


def test_files_show_a_session_as_running_until_it_is_killed(project):
    project.scripted([bash("touch started; sleep 100")])
    process, session, _ = project.start_session("--task", "Go.")
    eventually((session.folder / "started").exists)

    (running,) = draw(project, "--workdir", ".")["nodes"]
    process.kill()
    process.wait()
    (killed,) = draw(project, "--workdir", ".")["nodes"]

    assert (running["exit_status"], killed["exit_status"]) == ("running", "interrupted")
    assert running["id"] == killed["id"] == session.event("task_start")["trace_id"]


def test_several_workdirs_and_tempo_make_one_graph_without_a_broken_trace(project, tempo):
    remote = record(project, "remote", folder="elsewhere")
    export(project, tempo, remote.path)
    record(project, "second", caller=record(project, "first", caller=remote, folder="a"), folder="b/.murmur")
    project.write("a/ses_0/trace.jsonl", "not json\n")

    data = draw(project, "--workdir", "a", "--workdir", "b", "--workdir", "a", "--otel-endpoint", tempo.url)

    assert (names(data), len(data["edges"])) == (["first", "remote", "second"], 2)


def test_a_project_folder_gives_both_its_plain_runs_and_those_that_it_was_lent_to(project):
    record(project, "plain")
    record(project, "lent", folder=".murmur")

    assert names(draw(project, "--workdir", ".")) == ["lent", "plain"]


def test_a_workdir_with_no_sessions_is_named(project):
    session = Path(record(project).path).parent

    done = project.mur("topology", "--workdir", "workdir", "--workdir", session, "--output", "page.html")

    assert done.returncode == 0
    assert done.stderr.startswith(f"warning: there are no sessions in {session}\n")


def test_with_no_output_a_private_file_opens_in_the_browser(project, tempo, browser_log):
    project.mur("topology", env={"TMPDIR": str(project.home), "MURMUR_TEMPO_PORT": str(tempo.api.port)})

    page = Path(urlsplit(browser_log.read_text().strip()).path)
    assert page.match("murmur-topology-*.html")
    assert page.stat().st_mode & 0o077 == 0
    assert page_data(page.read_text()) == {"nodes": [], "edges": []}


def test_a_served_page_is_fresh_on_each_visit_and_only_for_localhost(project):
    record(project, "first")
    url = project.start("topology", "--workdir", "workdir", "--port", "0").stdout.readline().split()[-1]
    record(project, "second")

    assert names(page_data(httpx.get(url, trust_env=False).text)) == ["first", "second"]
    assert httpx.get(url, headers={"Host": "rebound.test"}, trust_env=False).status_code == 403
    assert "E-RUN-010" in project.mur("topology", "--workdir", "workdir", "--port", urlsplit(url).port).stderr


def refusal(project, *arguments):
    done = project.mur("topology", "--output", "page.html", *arguments)
    assert done.returncode == 1
    assert "hint:" in done.stderr
    assert not (project.folder / "page.html").exists()
    return done.stderr


def test_a_tempo_that_is_absent_or_not_ready_is_named(project):
    assert "E-TOP-001]: cannot reach Tempo" in refusal(project, "--otel-endpoint", f"http://127.0.0.1:{free_port()}")
    with Tempo(ready_after=100) as tempo:
        assert f"E-TOP-001]: Tempo at {tempo.url} is not ready" in refusal(project, "--otel-endpoint", tempo.url)


def test_the_port_for_sending_spans_is_named_as_the_mistake(project, tempo):
    problem = refusal(project, "--otel-endpoint", tempo.otlp_url)

    assert f"E-TOP-001]: port {tempo.receiver.port} is where spans are sent" in problem
    assert "3200" in problem


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        ((400, "bad query"), "E-TOP-002"),
        ((200, "<html>\x1b[2J"), "E-TOP-003"),
        ((200, []), "E-TOP-003"),
        ((200, {"status": "fine"}), "E-TOP-003"),
        ((200, {"traces": [{"traceID": "../../flush"}]}), "E-TOP-003"),
    ],
)
def test_a_search_that_goes_wrong_has_its_code(project, answer, code):
    with Server(lambda request: (200, "ready") if request.path == "/ready" else answer) as server:
        problem = refusal(project, "--otel-endpoint", server.url)

    assert problem.startswith(f"error[{code}]")
    assert "\x1b" not in problem


def test_nonsense_for_every_trace_is_an_error_rather_than_an_empty_window(project, tempo):
    export(project, tempo, record(project).path)
    tempo.api.answer = lambda request: (200, "<html>") if "/traces/" in request.path else tempo.answer(request)

    assert refusal(project, "--otel-endpoint", tempo.url).startswith("error[E-TOP-003]")


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["--window", "0h"], "E-TOP-001"),
        (["--window", "soon"], "E-TOP-001"),
        (["--otel-endpoint", "tempo"], "E-TOP-001"),
        (["--workdir", "absent"], "E-IO-001"),
    ],
)
def test_a_bad_argument_has_its_code(project, arguments, code):
    record(project)

    assert refusal(project, "--workdir", ".", *arguments).startswith(f"error[{code}]")
