"""Starting, watching, stopping and restarting a server."""

import json
import os
import resource
import sqlite3
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.a2a.capsules import HELD, answer_of, message, note_of, request
from tests.serve.served import TOKENS, files_of, state_of
from tests.support.project import Project, bash, eventually


def test_only_the_probes_the_metrics_and_the_cards_are_public(project, server):
    project.scripted()
    served = server("--tokens", "tokens")
    for path in ("/healthz", "/readyz", "/metrics", "/capsules/tester/.well-known/agent-card.json"):
        assert served.http.get(path, headers={"host": "pod.test"}).status_code == 200
    for headers in ({}, {"authorization": "Bearer wrong"}):
        assert served.http.post("/capsules/tester/", json=request("tasks/list"), headers=headers).status_code == 401
    assert [line["status"] for line in served.logged("request refused")] == [401, 401]


def test_with_no_tokens_a_foreign_host_reaches_only_the_probes(project, server):
    project.scripted()
    http = server().http
    http.headers["host"] = "rebound.test"
    assert http.get("/healthz").status_code == 200
    assert http.post("/capsules/tester/", json=request("tasks/list")).status_code == 403


def test_a_task_shows_in_the_metrics_the_log_and_the_audit_stream(project, server):
    project.scripted([bash("true"), "pong"])
    served = server("--tokens", "tokens", "--audit-stdout")
    sent = project.mur("send", f"{served.url}/capsules/tester", "Ping.", env={"MURMUR_A2A_TOKEN": TOKENS["bo"]})
    assert sent.stdout == "pong\n"
    text = served.http.get("/metrics").text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert values["murmur_tasks_total", "tester", "completed"] == values["murmur_sessions", "tester"] == 1
    assert values["murmur_tasks_total", "tester", "failed"] == values["murmur_tasks_open", "tester"] == 0
    assert values["murmur_trace_events_total", "tester", "shell"] == 1
    served.stop()
    (session,) = project.sessions()
    assert served.audited() == session.events()
    assert [line["caller"] for line in served.logged("task completed")] == ["bo"]
    assert TOKENS["bo"] not in str([text, served.logged(), served.audited()])


def test_sigterm_lets_accepted_tasks_end_and_takes_no_more(project, server):
    project.scripted([HELD, "first", "second"])
    served = server("--drain-seconds", 100)
    caller = served.caller()
    running, queued = caller.send(contextId="one"), caller.send(contextId="one")
    session = served.await_held(running)
    served.process.terminate()
    eventually(lambda: served.http.get("/readyz").status_code == 503)
    assert served.http.get("/healthz").status_code == 200
    assert ["shutting down" in note_of(caller.send(contextId=name)) for name in ("one", "two")] == [True, True]
    served.release(running)
    assert served.process.wait(timeout=50) == 0
    assert not project.sandboxes_of(session)
    again = server().caller()
    assert [state_of(again.get(task)) for task in (running, queued)] == ["completed", "completed"]


@pytest.mark.parametrize(("ending", "cause"), [("kill", "died"), ("terminate", "shut down")])
@pytest.mark.usefixtures("each_database")
def test_after_a_restart_finished_tasks_are_there_and_the_rest_have_failed(project, server, ending, cause):
    project.scripted([bash("echo kept > out/file"), "done", HELD])
    served = server("--lease-seconds", 5)
    caller = served.caller()
    finished = caller.send(blocking=True, contextId="one", messageId="first")
    running, queued = caller.send(contextId="one"), caller.send(contextId="one")
    session = served.await_held(running)
    getattr(served.process, ending)()
    served.process.wait(timeout=60)
    eventually(lambda: not project.sandboxes_of(session))

    again = server().caller()
    assert again.get(finished) == finished == again.send(messageId="first")
    assert files_of(finished) == {"file": b"kept\n"}
    if "MURMUR_DATABASE" in project.env:  # there, the last server may be alive until its lease has run out
        again.until(queued, "failed")
    for task in map(again.get, (running, queued)):
        assert (state_of(task), note_of(task)) == ("failed", f"the server {cause} before it ended")


def test_a_task_is_forgotten_after_a_week(project, server):
    project.scripted([bash("date +%N > out/file"), "done"])
    served = server()
    old, recent = (served.caller().send(blocking=True, contextId="one", messageId=name) for name in "ab")
    served.stop()
    with closing(sqlite3.connect(project.home / ".murmur/serve/state.sqlite", isolation_level=None)) as database:
        for task, days in ((old, 8), (recent, 6)):
            database.execute("UPDATE tasks SET changed = changed - ? WHERE id = ?", (days * 86400, task["id"]))
    caller = server().caller()
    assert caller.call("tasks/get", id=old["id"])["error"]["code"] == -32001
    assert caller.get(recent) == recent
    assert caller.send(messageId="a")["id"] != old["id"]


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_states_that_cannot_be_stored_are_stored_later_and_new_tasks_are_refused_meanwhile(project, server, ending):
    project.scripted([HELD, bash("echo kept > out/file"), "first", "second"])
    served = server()
    caller = served.caller()
    tasks = [caller.send(contextId="one") for _ in range(2)]
    served.await_held(tasks[0])
    journal = project.home / ".murmur/serve/state.sqlite-wal"
    full = journal.stat().st_size
    usual = resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (full, resource.RLIM_INFINITY))
    served.release(tasks[0])
    assert [answer_of(caller.until(task, "completed")) for task in tasks] == ["first", "second"]
    refused = caller.call("message/send", message=message(contextId="one"))
    assert "cannot keep the state of tasks" in refused["error"]["message"]
    first = caller.call("tasks/list", status="completed", pageSize=1)["result"]
    second = caller.call("tasks/list", status="completed", pageToken=first["nextPageToken"])["result"]
    assert [each["id"] for each in second["tasks"] + first["tasks"]] == [task["id"] for task in tasks]
    assert caller.call("tasks/list", status="working")["result"]["totalSize"] == 0

    resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, usual)
    if ending == "kill":
        eventually(lambda: served.logged("no task's state is left unsaved"))
    getattr(served.process, ending)()
    served.process.wait(timeout=60)
    stored = list(map(server().caller().get, tasks))
    assert (list(map(answer_of, stored)), files_of(stored[0])) == (["first", "second"], {"file": b"kept\n"})


def test_the_limit_on_open_files_is_raised_and_must_suffice_for_the_sessions(project, server):
    project.scripted()
    project.launcher = ["prlimit", "--nofile=64:1024", *project.launcher]
    refused = project.mur("serve", ".", "--port", 0, "--max-sessions", 100, timeout=60)
    assert (refused.returncode, "or pass --max-sessions 59" in refused.stderr) == (1, True)
    assert resource.prlimit(server("--max-sessions", 59).process.pid, resource.RLIMIT_NOFILE) == (1024, 1024)


def test_only_a_lone_capsule_has_its_card_at_the_root(project, server):
    project.scripted()
    served = server()
    assert served.http.get("/.well-known/agent-card.json").json()["url"] == f"{served.url}/capsules/tester/"
    assert project.mur("send", served.url, "Go.").stdout == "done\n"
    served.stop()
    Project(project.folder / "other", project.home).scripted(name="other")
    assert server(paths=(".", "other")).http.get("/.well-known/agent-card.json").status_code == 404


def test_a_second_server_cannot_take_a_capsules_tasks(project, server):
    project.scripted([HELD])
    caller = server().caller()
    task = caller.until(caller.send(), "working")
    second = project.mur("serve", ".", "--port", 0)
    assert (second.returncode, "only one `mur serve`" in second.stderr) == (1, True)
    assert caller.get(task) == task


@pytest.mark.parametrize(
    ("arguments", "manifest", "expected"),
    [
        (["--bind", "0.0.0.0"], {}, "needs tokens"),
        (["."], {}, "is also the name"),
        (["--sessions", "script.yaml"], {}, "cannot write to script.yaml"),
        (["--public-url", "ftp://agents.test"], {}, "--public-url"),
        ([], {"lifecycle": {"task_acceptance": "none"}}, "nobody could call it"),
        (["--database", "mysql://u:hush@127.0.0.1/x"], {}, "is not one of PostgreSQL"),
        (["--database", "postgresql://127.0.0.1:port/x"], {}, "is not one of PostgreSQL"),
        (["--replica-address", "127.0.0.1:1"], {}, "it needs --database"),
        (["--image", "any"], {}, "it needs --sandboxes"),
        ([], {"inference": None}, "E-RUN-004"),
        ([], {"inference": None}, "or pass --sandboxes"),
        (["--sessions", "data/traces"], {"sandbox": {"mounts": [{"source": "data", "target": "/data"}]}}, "would show"),
    ],
)
def test_what_cannot_be_served_is_refused_at_the_start(project, arguments, manifest, expected):
    project.scripted(**manifest)
    done = project.mur("serve", ".", "--port", 0, *arguments, timeout=60)
    assert done.returncode != 0
    assert expected in done.stderr


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# nobody\n", "names no caller"),
        ("hush-hush\n", "tokens:1: there is no token"),
        ("ada: hush hush\n", "holds a space"),
        ("ada: hush\r\nbo: 'hush'\r\n", "tokens:2: another caller has the same token"),
        ("ada: hush\nada: hush2\n", "named twice"),
        ("ada: hush hush=1\n", "followed by something other than capsules="),
        ("ada: hush sessions=-1\n", "sessions takes a whole number"),
        ("ada: hush capsules=a, b\n", "with a comma, and no space"),
        ("ada: hush sessions=1 sessions=2\n", "given twice"),
    ],
)
def test_a_bad_tokens_file_is_refused_without_showing_a_token(project, text, expected):
    project.scripted()
    project.write("tokens", text)
    errors = project.mur("serve", ".", "--port", 0, "--tokens", "tokens", timeout=60).stderr
    assert expected in errors
    assert "hush" not in errors


def test_ps_gives_the_one_port_and_send_reaches_a_served_session_through_it(project, server):
    project.scripted([bash("echo x >> tally; wc -l < tally"), "done"])
    served = server()
    sessions = [served.session_of(served.caller().send(blocking=True)) for _ in range(2)]
    listed = [json.loads(line) for line in project.mur("ps", "--json").stdout.splitlines()]
    assert [each["session_id"] for each in listed] == [session.id for session in sessions]
    (url,) = {each["url"] for each in listed}
    assert f"http://{url}" == f"{served.url}/capsules/tester/"
    assert listening_ports(served.process.pid) == {httpx.URL(served.url).port}

    for address in (url, "tester", sessions[0].id[-8:]):
        assert project.mur("send", address, "Go.").stdout == "done\n"
    assert [session.stdouts for session in project.sessions()] == [["1", "2"], ["1"], ["1"], ["1"]]


def listening_ports(pid):
    sockets = {os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir() if fd.exists()}
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return {int(row[1].partition(":")[2], 16) for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


def test_a_capsule_answers_with_or_without_its_last_slash_and_any_other_route_is_a_json_404(project, server):
    project.scripted()
    served = server()
    for path in ("/capsules/tester", "/capsules/tester/"):
        assert served.http.post(path, json=request("tasks/list")).json()["result"]["tasks"] == []
    refused = {
        "GET /capsules/tester": "there is only POST /",
        "POST /capsules/tester/other": "there is only POST /",
        "POST /capsules/tester/.well-known/agent-card.json": "there is only POST /",
        "POST /capsules/testers": "there is no capsule here",
        "POST /healthz": "there is no capsule here",
        "GET /healthz/": "there is no capsule here",
    }
    for route, problem in refused.items():
        response = served.http.request(*route.split())
        assert (response.status_code, problem in response.json()["error"]["message"]) == (404, True), route
    assert [line["path"] for line in served.logged("request refused")] == [route.split()[1] for route in refused]
