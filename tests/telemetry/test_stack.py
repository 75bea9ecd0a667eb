import json
import os
import shutil
import subprocess
import time
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
import yaml

from murmur.locations import bundled_folder
from murmur.telemetry.stack.state import StackState
from tests.support.project import bash, eventually
from tests.support.servers import free_port
from tests.support.stack import Stack
from tests.support.tempo import Server, Tempo
from tests.telemetry.recordings import draw, export, record

REAL_IMAGES = {"MURMUR_TEMPO_IMAGE": "grafana/tempo:2.9.0", "MURMUR_GRAFANA_IMAGE": "grafana/grafana:13.1.0"}


def span_names(trace):
    (batch,) = trace["batches"]
    return [span["name"] for scope in batch["scopeSpans"] for span in scope["spans"]]


@pytest.fixture
def stack(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.home))
    monkeypatch.setenv("DOCKER_CONFIG", project.env["DOCKER_CONFIG"])
    with Stack() as stack:
        project.env |= stack.env
        stack.state = StackState(stack.name)
        yield stack
        eventually(lambda: not stack.state.is_locked(), 120)  # a starter may still be at work


@pytest.fixture
def compose(project, stack):
    plugin = subprocess.run(["docker", "compose", "version"], capture_output=True).returncode == 0
    if not plugin and not shutil.which("docker-compose") and not os.environ.get("CI"):
        pytest.skip("docker-compose is not installed")
    program = [*(["docker", "compose"] if plugin else ["docker-compose"]), "-p", stack.name]

    def run(*arguments, env=project.env):
        done = subprocess.run(
            [*program, *arguments], cwd=bundled_folder("compose"), env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def get(url, **query):
    return httpx.get(url, params=query or None, trust_env=False, timeout=30)


def has(stack, trace_id):
    try:
        return get(f"{stack.tempo_url}/api/traces/{trace_id}").status_code == 200
    except httpx.TransportError:
        return False


def observe(project, *arguments, status=0, **options):
    done = project.mur("observe", *arguments, **options)
    assert done.returncode == status, done.stderr
    return done


def configure(project, **settings):
    (project.home / ".murmur").mkdir(exist_ok=True)
    (project.home / ".murmur" / "config.yaml").write_text(yaml.safe_dump({"observe": settings}))


def test_two_ups_at_once_make_one_stack_whose_data_outlives_it(project, stack):
    assert observe(project, "status", status=1).stdout.count("stopped") == 2

    both = [project.start("observe", "up") for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    assert stack.grafana_url in both[0].stdout.read()
    assert get(f"{stack.tempo_url}/ready").text == "ready\n"
    assert observe(project, "status").stdout.count("ready") == 2
    containers = stack.containers()
    bound = [binding for each in containers for bindings in each.ports.values() for binding in bindings or []]
    assert [binding["HostIp"] for binding in bound] == ["127.0.0.1"] * 3
    observe(project, "up")
    assert stack.containers() == containers

    recording = record(project)
    project.mur("trace", "export")
    observe(project, "down")
    assert (stack.containers(), stack.networks(), len(stack.volumes())) == ([], [], 2)
    observe(project, "up")
    assert has(stack, recording.trace_id)

    port = free_port()
    observe(project, "up", env={"MURMUR_GRAFANA_PORT": str(port)})
    assert get(f"http://localhost:{port}/api/health").status_code == 200

    observe(project, "down", "--volumes")
    assert not stack.volumes()
    observe(project, "down")


@pytest.fixture(params=["stand-in", "real"])
def images(request, project, stack):
    if request.param == "real":
        if absent := [name for name in REAL_IMAGES.values() if not stack.docker.images.list(name)]:
            pytest.skip(f"this needs `docker pull` of {' and '.join(absent)}")
        project.env |= REAL_IMAGES


@pytest.mark.usefixtures("images")
def test_every_panel_of_the_dashboard_finds_a_run_through_grafana(project, stack):
    observe(project, "up")
    project.scripted([bash("sleep 1.1; curl -s http://denied.test")], observability={"otel_endpoint": stack.otlp_url})
    trace_id = project.run(status=1).event("task_start")["trace_id"]

    panels = get(f"{stack.grafana_url}/api/dashboards/uid/murmur-sessions").json()["dashboard"]["panels"]

    assert len(panels) == 4
    for panel in panels:
        search = f"{stack.grafana_url}/api/datasources/proxy/uid/{panel['datasource']['uid']}/api/search"
        query = panel["targets"][0]["query"]
        (hit,) = eventually(lambda search=search, query=query: get(search, q=query).json().get("traces"))
        assert hit["traceID"].zfill(32) == trace_id


@pytest.mark.usefixtures("images", "topology_enabled")
def test_a_session_that_is_sent_days_late_opens_with_no_login_and_is_found_by_a_search(project, stack):
    recording = record(project, ago=3 * 86400)

    assert get(observe(project, "open").stdout.strip()).status_code == 200

    (node,) = eventually(lambda: draw(project, "--window", "4d")["nodes"])
    assert node["id"] == recording.trace_id


def test_a_slow_tempo_is_not_sent_a_session_that_it_has(project, stack, tempo):
    export(project, tempo, record(project).path)
    tempo.api.answer = lambda request: (time.sleep(1.2), tempo.answer(request))[1]

    with Server(lambda _: (200, "")) as grafana:
        ports = {"OTLP": tempo.receiver.port, "TEMPO": tempo.api.port, "GRAFANA": grafana.port}
        observe(project, "open", env={f"MURMUR_{name}_PORT": str(port) for name, port in ports.items()})

    assert len(tempo.spans("capsule.session")) == 1


def test_open_refuses_a_workdir_with_no_sessions_before_it_starts_anything(project, stack):
    assert "no sessions found in workdir wrokdir" in observe(project, "open", "--workdir", "wrokdir", status=1).stderr
    assert not stack.containers()


def test_open_starts_the_stack_sends_the_session_once_and_shows_its_trace(project, stack, browser_log):
    assert observe(project, "open").stdout == f"{stack.grafana_url}/d/murmur-sessions\n"
    older, _ = record(project), record(project)

    links = {observe(project, "open", "@2").stdout.strip() for _ in range(2)}

    (link,) = links
    assert link == browser_log.read_text().split()[-1]
    assert link.startswith(f"{stack.grafana_url}/explore?")
    (query,) = json.loads(parse_qs(urlsplit(link).query)["panes"][0])["a"]["queries"]
    proxy = f"{stack.grafana_url}/api/datasources/proxy/uid/{query['datasource']['uid']}"
    assert (query["query"], query["tableType"], query["limit"]) == (older.trace_id, "traces", 1)
    assert len(span_names(get(f"{proxy}/api/traces/{older.trace_id}").json())) == 4


def test_a_busy_port_is_named_with_its_setting(project, stack):
    with Server(lambda _: (200, ""), ("127.0.0.1", stack.tempo_port)):
        problem = observe(project, "up", status=1).stderr

    assert f"error[E-OBS-002]: port {stack.tempo_port}" in problem
    assert "observe.tempo_port" in problem
    assert not stack.containers()


def test_a_failed_pull_is_named_with_its_setting(project, stack):
    with Server(lambda _: (404, "")) as registry:
        image = f"127.0.0.1:{registry.port}/tempo:absent"
        configure(project, tempo_image=image)
        problem = observe(project, "up", status=1, env={"MURMUR_TEMPO_IMAGE": None}).stderr

    assert f"cannot get the image {image}" in problem
    assert "observe.tempo_image" in problem
    assert image in observe(project, "status", status=1).stderr


def test_a_container_that_dies_is_reported_at_once(project, stack):
    problem = observe(project, "up", status=1, env={"MURMUR_TEMPO_IMAGE": project.env["MURMUR_IMAGE"]}).stderr

    assert "error[E-OBS-003]" in problem
    assert "-config.file" in problem


def test_a_strangers_container_of_the_same_name_is_left_alone(project, stack):
    stranger = stack.docker.containers.create(project.env["MURMUR_IMAGE"], "true", name=f"{stack.name}-tempo")

    for command in ("up", "down"):
        assert "is not mur's" in observe(project, command, status=1).stderr
    assert stack.containers() == [stranger]


def test_a_projects_own_settings_cannot_change_the_stack(project, stack):
    project.write(".murmur/config.yaml", {"observe": {"grafana_port": "not even valid"}})

    assert stack.grafana_url in observe(project, "status", status=1).stdout


@pytest.mark.parametrize("env", [{"MURMUR_OTLP_PORT": "http"}, {"MURMUR_STACK": "../x"}])
def test_a_bad_override_is_refused(project, stack, env):
    assert "error[E-MAN-003]" in observe(project, "up", status=1, env=env).stderr


def test_compose_reads_the_pinned_images_and_the_usual_ports(project, stack, compose):
    resolved = compose("config", env={name: value for name, value in project.env.items() if name not in stack.env})

    assert {each["image"] for each in yaml.safe_load(resolved)["services"].values()} == set(REAL_IMAGES.values())
    assert resolved.count("127.0.0.1") == 3
    assert all(port in resolved for port in ("4318", "3200", "3000"))


def test_plain_compose_runs_the_same_stack(project, stack, compose):
    compose("up", "-d")
    containers = stack.containers()

    observe(project, "up")

    assert stack.containers() == containers
    proxy = f"{stack.grafana_url}/api/datasources/proxy/uid/murmur-capsule-tempo"
    assert get(f"{proxy}/api/search").status_code == 200
    observe(project, "down")
    assert not stack.containers()


@pytest.fixture
def autostarting(project, stack):
    del project.env["CI"]
    project.scripted(observability={"otel_endpoint": stack.otlp_url})


@pytest.mark.usefixtures("autostarting")
def test_runs_do_not_wait_for_the_stack_that_they_start_and_are_sent_once_it_is_up(project, stack):
    project.write("murmur/__init__.py", "raise SystemExit('a module of the project was imported')")
    with stack.state.locked(print):  # as during a long download
        runs = [project.mur("run", "--task", "Go.") for _ in range(2)]
        assert "waiting: 2 session(s)" in observe(project, "status", status=1).stdout

    for done in runs:
        assert done.returncode == 0
        assert done.stderr.startswith("note: starting Tempo and Grafana")
        assert "warning" not in done.stderr
    eventually(lambda: project.mur("observe", "status").returncode == 0, 120)
    for session in project.sessions():
        trace = get(f"{stack.tempo_url}/api/traces/{session.event('task_start')['trace_id']}").json()
        assert span_names(trace) == ["capsule.session", "capsule.inference"]
    assert not project.mur("run", "--task", "Go.").stderr


@pytest.mark.usefixtures("autostarting")
def test_a_session_that_outlasts_the_start_sends_its_own_spans_even_if_grafana_fails(project, stack):
    with Server(lambda _: (404, ""), ("127.0.0.1", stack.grafana_port)):
        sleeps = ("--lifecycle-task-acceptance", "queue", "--lifecycle-after-task", "sleep")
        process, session, _ = project.start_session("--task", "Go.", *sleeps)

        (task,) = eventually(lambda: session.events("task_start"))
        eventually(lambda: has(stack, task["trace_id"]), 120)
        assert process.poll() is None
        assert eventually(stack.state.failure).code == "E-OBS-002"


@pytest.mark.usefixtures("autostarting")
def test_after_a_start_that_failed_the_next_up_sends_what_waited(project, stack):
    with Server(lambda _: (404, ""), ("127.0.0.1", stack.tempo_port)):
        project.scripted(
            [bash("until [ -e go ]; do sleep 0.1; done"), "done"], observability={"otel_endpoint": stack.otlp_url}
        )
        process, session, _ = project.start_session("--task", "Go.")
        warning = next(line for line in process.stderr if line.startswith("warning:"))
        (session.folder / "go").touch()
        assert process.wait() == 0

    assert f"the stack did not start: port {stack.tempo_port}" in warning
    assert f"sent {session.id}" in observe(project, "up").stderr
    assert has(stack, session.event("task_start")["trace_id"])


@pytest.mark.usefixtures("autostarting")
@pytest.mark.parametrize("reason", ["CI", "the setting", "another port"])
def test_the_stack_does_not_start_by_itself_because_of(project, stack, reason):
    configure(project, autostart=reason != "the setting")
    env = {"CI": {"CI": "1"}, "another port": {"MURMUR_OTLP_PORT": str(free_port())}}.get(reason)

    done = project.mur("run", "--task", "Go.", env=env)

    assert done.stderr.startswith("warning: cannot send spans")
    assert not stack.state.log.exists()


@pytest.mark.usefixtures("autostarting")
def test_a_collector_that_already_listens_is_used_as_it_is(project, stack):
    with Tempo(otlp=("127.0.0.1", stack.otlp_port)) as tempo:
        assert not project.mur("run", "--task", "Go.").stderr

    assert tempo.spans("capsule.session")
    assert not stack.state.log.exists()
