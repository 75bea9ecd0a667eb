"""Records that outlive their server, with a real S3 server, and `mur trace pull`."""

import asyncio
import json
import os
import re
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler

import pytest

from murmur.serve.records.bucket import Bucket
from tests.a2a.capsules import HELD
from tests.serve.served import TOKENS
from tests.support.project import Project, bash, eventually
from tests.support.s3 import BUCKET, KEYS, S3
from tests.support.servers import free_port

ENDS_AT_ONCE = {"lifecycle": {"after_task": "exit"}}


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with S3(tmp_path_factory.mktemp("s3")) as s3:
        yield s3


class Link(BaseRequestHandler):
    """Passes a connection on to the port `server.target`, or drops it while there is none."""

    def handle(self):
        if self.server.target:
            with socket.create_connection(("127.0.0.1", self.server.target)) as far:
                threading.Thread(target=copy, args=(far, self.request), daemon=True).start()
                copy(self.request, far)


def copy(source, target):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


@pytest.fixture
def project(project):
    project.use_engine(os.environ.get("MURMUR_ENGINE") or "bubblewrap")
    return project


@pytest.fixture
def bucket(project, s3, serve):
    """The way to the bucket that the project's servers have, with a prefix for this test."""
    link = serve(Link)
    link.target, link.prefix = s3.port, os.urandom(4).hex()
    project.env |= KEYS | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{link.port}"}
    project.env["MURMUR_BUCKET"] = f"s3://{BUCKET}/{link.prefix}"
    return link


@pytest.fixture
def laptop(tmp_path):
    """A caller's own machine, with no key to the bucket."""
    laptop = Project(tmp_path / "laptop", tmp_path / "laptop-home")
    laptop.env["MURMUR_A2A_TOKEN"] = TOKENS["ada"]
    return laptop


def run_session(served, name="ada"):
    ended = len(served.logged("session ended"))
    served.caller(name).send(blocking=True)
    return eventually(lambda: served.logged("session ended")[ended:])[0]["session_id"]


def metric(served, name):
    return float(re.search(rf"^murmur_{name} (.*)", served.http.get("/metrics").text, re.M)[1])


def get(served, path, name):
    return served.http.get(path, headers={"authorization": f"Bearer {TOKENS[name]}"})


def test_a_record_is_pulled_from_another_server_by_its_caller_alone(project, server, bucket, s3, laptop):
    secret = project.write("private", "not for callers")
    plant = f"ln -s {secret} out/link; ln -s {secret} blobs/{'a' * 64}; echo x >logs/unsent.json; echo $((6 * 7))"
    project.scripted([bash(plant), "done"], **ENDS_AT_ONCE)
    first = server("--tokens", "tokens", "--remove-sent")
    ours, theirs = run_session(first), run_session(first, "bo")
    first.stop()
    assert s3.keys(bucket.prefix) == [f"{bucket.prefix}/ada/{ours}.tar.gz", f"{bucket.prefix}/bo/{theirs}.tar.gz"]
    assert not project.sessions()
    second = server("--tokens", "tokens", "--sessions", "elsewhere")

    pulled = laptop.mur("trace", "pull", f"{second.url}/capsules/tester/")

    assert (pulled.returncode, pulled.stdout) == (0, f"workdir/{ours}\n"), pulled.stderr
    (session,) = laptop.sessions()
    assert session.stdouts == ["42"]
    assert not [path for path in session.folder.rglob("*") if path.is_file() and b"not for" in path.read_bytes()]
    assert laptop.mur("trace", "show", "--body", "task").stdout == "Go."
    key = project.mur("trace", "key").stdout.strip()
    assert f"mur trace verify --key {key}" in pulled.stderr
    assert laptop.mur("trace", "verify", "--key", key).returncode == 0
    assert laptop.mur("trace", "verify").returncode == 1  # a server's word makes no key trusted

    refused = laptop.mur("trace", "pull", second.url, theirs)
    assert "E-SRV-003" in refused.stderr
    for path in (theirs, f"..%2Fbo%2F{theirs}", f"{'0' * 32}"):
        assert get(second, f"/records/{path}", "ada").status_code == 404
    assert get(second, "/records?after=../bo", "ada").status_code == 400
    assert {second.http.get(path).status_code for path in ("/records", f"/records/{ours}")} == {401}


def test_a_server_with_no_bucket_gives_ended_sessions_from_its_disk(project, server, laptop):
    project.scripted([HELD, "done"], **ENDS_AT_ONCE)
    served = server("--tokens", "tokens")
    tasks = [served.caller(name).send() for name in ("ada", "bo", "ada")]
    ours, theirs, running = (served.await_held(task).id for task in tasks)
    for task in tasks[:2]:
        served.release(task)
    eventually(lambda: len(served.logged("session ended")) == 2)

    assert get(served, "/records", "ada").json() == {"sessions": [ours], "more": False, "complete": True}
    assert get(served, f"/records/{theirs}", "ada").status_code == 404
    assert get(served, f"/records/{running}", "bo").status_code == 404
    assert "is still running" in laptop.mur("trace", "pull", served.url, running).stderr
    assert laptop.mur("trace", "pull", served.url, ours[-8:], "--workdir", "runs").stdout == f"runs/{ours}\n"
    again = json.loads(laptop.mur("trace", "pull", served.url, "--since", "1h", "--workdir", "runs", "--json").stdout)
    assert (again["pulled"], again["present"]) == ([], [ours])


def test_while_the_bucket_is_away_records_outlast_retention_and_a_kill_and_go_later(
    project, server, bucket, s3, laptop
):
    bucket.target = None
    project.scripted([bash("true"), "done"], trace={"retain": {"max_sessions": 1}}, **ENDS_AT_ONCE)
    first = server("--tokens", "tokens")
    ended = [run_session(first) for _ in range(2)]
    eventually(lambda: metric(first, "records_waiting") == 2 and metric(first, "record_failures_total"))
    assert first.http.get("/readyz").is_success
    assert "E-SRV-002" in {line.get("code") for line in first.logged()}

    partial = laptop.mur("trace", "pull", first.url)
    assert (partial.returncode, [each.id for each in laptop.sessions()]) == (1, ended)
    assert "is away" in partial.stderr
    assert get(first, f"/records/ses_{'0' * 32}", "ada").status_code == 503

    project.write("script.yaml", [HELD, "done"])
    interrupted = first.await_held(first.caller("ada").send()).id
    first.process.kill()
    first.process.wait()
    second = server("--tokens", "tokens")
    eventually(lambda: metric(second, "records_waiting") == 3 and metric(second, "record_failures_total"))
    bucket.target = s3.port

    eventually(lambda: not metric(second, "records_waiting"))
    assert s3.keys(bucket.prefix) == [f"{bucket.prefix}/ada/{each}.tar.gz" for each in (*ended, interrupted)]
    project.write("script.yaml", ["done"])
    last = run_session(second)
    eventually(lambda: [each.id for each in project.sessions()] == [last])  # retention applies to what was sent
    assert laptop.mur("trace", "pull", second.url, interrupted).returncode == 0
    assert json.loads(laptop.mur("trace", "show", "--json").stdout)["status"] == "interrupted"


def test_a_drain_sends_the_sessions_that_it_ends(project, server, bucket, s3):
    project.scripted()
    served = server()
    served.caller().send(blocking=True)

    served.stop()

    assert s3.keys(bucket.prefix) == [f"{bucket.prefix}/=none/{project.sessions()[0].id}.tar.gz"]


def test_no_name_of_a_caller_reaches_the_records_of_another(s3, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    callers = {f"ses_{number:032x}": name for number, name in enumerate(["ada", "adam", "Ada", "", ".", "..", "é"])}

    async def listings():
        bucket = Bucket(f"s3://{BUCKET}/names/")
        for session_id, caller in callers.items():
            await bucket.put(caller, session_id, b"record")
        return [await bucket.session_ids(caller, "", 10) for caller in callers.values()]

    assert asyncio.run(listings()) == [[each] for each in callers]


@pytest.mark.parametrize(
    ("url", "env", "said"),
    [
        ("https://user:hunter2@example.test/records", {}, "write s3://BUCKET"),
        ("s3://records", {"AWS_ACCESS_KEY_ID": "hunter2\n"}, "AWS_ACCESS_KEY_ID holds a line break"),
        ("s3://records", {"AWS_ENDPOINT_URL": "127.0.0.1:1"}, "not an http or https URL"),
    ],
)
def test_a_bucket_that_cannot_be_right_stops_the_start(project, url, env, said):
    project.scripted()
    env = KEYS | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"} | env

    done = project.mur("serve", ".", "--port", 0, "--bucket", url, env=env)

    assert (done.returncode, "E-SRV-002" in done.stderr, said in done.stderr) == (1, True, True), done.stderr
    assert "hunter2" not in done.stderr
