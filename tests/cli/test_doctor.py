import json
import re
import socket

import pytest

from tests.prepare import TEST_IMAGE
from tests.support.servers import Web, free_port

KEY = "sk-never-to-be-shown"


@pytest.fixture
def doctor(project):
    """Gives the lines by their verdict and subject, having checked what must always hold."""
    names = ("MURMUR_OTLP_PORT", "MURMUR_TEMPO_PORT", "MURMUR_GRAFANA_PORT")
    project.env |= {name: str(free_port()) for name in names} | {"MURMUR_STACK": "murmur-test-doctor"}

    def files():
        return {path: path.lstat().st_mtime_ns for path in project.folder.parent.rglob("*")}

    def run(*arguments, **options):
        before = files()
        done = project.mur("doctor", *arguments, **options)
        assert files() == before
        assert (done.stderr, KEY in done.stdout) == ("", False)
        found = {}
        for verdict, subject, text in re.findall(r"^(\w+) +(\w+)  +(.*(?:\n .*)?)", done.stdout, re.M):
            assert verdict != "failed" or " fix: " in text
            found[f"{verdict} {subject}"] = found.get(f"{verdict} {subject}", "") + text
        assert done.returncode == any(line.startswith("failed") for line in found), done.stdout
        return found

    return run


def write_capsule(project, endpoint, *artifacts, **manifest):
    driver = {"name": "murmur-driver-openai", "version": "1.0.0", "runtime": "driver"}
    inference = {"endpoint": endpoint, "model": "m", "api_key": "${KEY}", "driver": {"artifact": driver["name"]}}
    base = {"name": "patient", "version": "1", "artifacts": [driver, *artifacts], "inference": inference}
    project.write("murmur.yaml", base | manifest)


@pytest.mark.parametrize("engine", ["docker", "bubblewrap"])
def test_a_healthy_capsule_passes_each_check_and_the_model_is_asked_nothing(project, doctor, engine):
    project.use_engine(engine)
    project.write(".env", f"KEY={KEY}")
    with socket.create_server(("127.0.0.1", 0)) as model:
        write_capsule(project, f"http://127.0.0.1:{model.getsockname()[1]}/v1")
        found = doctor()
        with model.accept()[0] as visit:
            assert visit.recv(1) == b""
    subjects = ["manifest", "keys", "home", "engine", "image", "sandbox", "ports"]
    assert [line for line in found if line.startswith("ok")] == [f"ok {subject}" for subject in subjects]
    assert found["ok image"] == (TEST_IMAGE if engine == "docker" else "host")


def test_every_fault_is_told_at_once_with_its_fix(project, doctor, serve):
    project.use_engine("docker")
    busy, closed = serve().port, free_port()
    (project.home / ".murmur").write_text("a file")
    write_capsule(
        project,
        f"http://127.0.0.1:{closed}",
        {"name": "absent-tool", "version": "1.0.0"},
        network={"internal_port": busy},
        sandbox={"runtime": KEY, "secrets": {"TOKEN": {"value": "${UNSET_TOKEN}", "agent": True}}},
        capabilites={},
    )
    found = doctor(env={"KEY": KEY, "MURMUR_GRAFANA_PORT": str(busy), "MURMUR_A2A_TOKEN": None})
    assert "did you mean capabilities?" in found["warning manifest"]
    assert "run `mur install`" in found["failed manifest"]
    assert "export UNSET_TOKEN" in found["failed keys"]
    assert ".murmur is not a folder" in found["failed home"]
    assert "install [redacted], or set sandbox.runtime" in found["failed sandbox"]
    assert f"port {busy} is in use" in found["failed ports"]
    assert f"nothing listens at 127.0.0.1:{closed}" in found["failed ports"]
    assert "observe.grafana_port" in found["warning ports"]
    assert not {"ok manifest", "ok keys", "ok home", "ok sandbox", "ok ports"} & found.keys()


def test_an_absent_image_is_not_built_and_an_absent_key_is_named(project, doctor):
    project.use_engine("docker")
    project.write("Dockerfile", f"FROM {TEST_IMAGE}\nRUN false\n")
    write_capsule(project, "https://model.test", sandbox={"dockerfile": "Dockerfile"})
    found = doctor()
    assert re.match(r"murmur-capsule:\w+ is not here yet", found["note image"])
    assert found["failed keys"].count("the variable KEY is not set") == 1
    assert [line for line in found if "sandbox" in line or line.startswith("failed")] == ["failed keys"]


def test_a_broken_manifest_does_not_hide_a_missing_engine(project, doctor):
    project.write("murmur.yaml", "name: [")
    found = doctor(env={"MURMUR_ENGINE": "docker", "DOCKER_HOST": f"unix://{project.home}/none.sock"})
    assert "murmur.yaml:1" in found["failed manifest"]
    assert "correct DOCKER_HOST" in found["failed engine"]


def test_with_no_manifest_a_cluster_that_refuses_is_found(project, doctor, serve):
    class Refusing(Web):
        def do_GET(self):
            body = json.dumps({"message": "User cannot list pods"}).encode()
            self.send_response(403)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    kubeconfig = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{serve(Refusing).port}"}}],
    }
    found = doctor(env={"MURMUR_ENGINE": "kubernetes", "KUBECONFIG": str(project.write("kubeconfig", kubeconfig))})
    assert "no murmur.yaml here" in found["note manifest"]
    assert "mur needs create, get, list and delete on pods" in found["failed engine"]
