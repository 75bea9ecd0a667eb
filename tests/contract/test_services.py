"""`sandbox.services`, with real servers and real clients."""

import json
import subprocess

import pytest

from tests.support.engines import default_runtime, is_podman, kubectl
from tests.support.project import bash, eventually
from tests.support.service_images import CLIENTS, POSTGRES, REDIS, require_service_images

PASSWORD = "made-up-Passw0rd"
CACHE = {"image": REDIS, "port": 6379}

SHOP = """
import os, psycopg2

def connect():
    return psycopg2.connect(os.environ["DATABASE_URL"])

def take(item, count):
    with connect() as db, db.cursor() as sql:
        sql.execute("update stock set count = count - %s where item = %s returning count", (count, item))
        return sql.fetchone()[0]
"""
SHOP_TESTS = """
import unittest, psycopg2, shop
from concurrent.futures import ThreadPoolExecutor

class Stock(unittest.TestCase):
    def test_orders_at_once_each_take_their_own(self):
        with ThreadPoolExecutor(10) as pool:
            self.assertEqual(sorted(pool.map(shop.take, ["tea"] * 10, [1] * 10)), list(range(10)))

    def test_stock_never_goes_below_zero(self):
        self.assertRaises(psycopg2.errors.CheckViolation, shop.take, "tea", 11)
"""
# It greets first on 2525, serves HTTP on 80 and on 8081, and says what it can do and see.
SCRIPT = r"""
mkdir /srv/www; echo "$GREETING" >/srv/www/index.html
{ grep CapBnd /proc/self/status; getent hosts web localhost | wc -l; (: >>/etc/hosts) 2>&1; } >/srv/www/facts
echo "to stdout: $API_TOKEN"; echo "to stderr: $1" >&2
busybox httpd -h /srv/www -p 80; busybox httpd -h /srv/www -p 8081
exec busybox nc -ll -p 2525 -e echo 220 hello
"""


@pytest.fixture
def project(project, engine):
    if engine == "bubblewrap" or (engine == "docker" and default_runtime() == "runsc"):
        pytest.skip("bubblewrap and gVisor refuse services")
    if engine == "docker":
        require_service_images()
    project.env["MURMUR_IMAGE"] = CLIENTS
    return project


def docker(*arguments):
    return subprocess.check_output(["docker", *arguments], text=True)


def remains(engine, session):
    """The names of a session's containers, or its Pods that have not ended."""
    if engine == "docker":
        return docker("ps", "--all", "--filter", f"name={session.id}", "--format", "{{.Names}}").split()
    pods = json.loads(kubectl("get", "pods", "-A", "-l", "murmur.session", "-o", "json"))["items"]
    ours = [pod for pod in pods if pod["metadata"]["labels"]["murmur.session"].startswith(session.id)]
    return [pod["metadata"]["name"] for pod in ours if pod["status"]["phase"] != "Succeeded"]


def log_of(session, name):
    return (session.folder / "logs" / f"service-{name}.log").read_text()


def test_a_projects_tests_pass_against_postgres_which_is_ready_for_its_set_up(project, engine):
    project.write(".env", f"DB_PASSWORD={PASSWORD}\n")
    db = {"image": POSTGRES, "port": 5432, "env": {"POSTGRES_PASSWORD": "${DB_PASSWORD}", "POSTGRES_DB": "shop"}}
    schema = "create table stock (item text, count int check (count >= 0)); insert into stock values ('tea', 10)"
    sandbox = {
        "services": {"db": db},
        "env": {"DATABASE_URL": "postgres://postgres:${DB_PASSWORD}@db/shop"},
        "setup": [f'psql "$DATABASE_URL" -c "{schema}"'],
    }
    write = f"cat >shop.py <<'END'{SHOP}END\ncat >test_shop.py <<'END'{SHOP_TESTS}END"
    session = project.commands(write, "python3 -m unittest 2>&1", sandbox=sandbox)

    assert session.exit_codes == [0, 0], session.outputs
    assert "Ran 2 tests" in session.stdouts[1]
    connections = session.events("network")
    assert {(each["decision"], each["host"], each["port"], each["rule"]) for each in connections} == {
        ("allowed", "db", 5432, "sandbox.services")
    }
    assert [each.get("in_setup", False) for each in connections] == [True] + [False] * 11
    assert all(each["bytes_sent"] and each["bytes_received"] for each in connections)
    assert session.event("service").items() >= {"name": "db", "image": POSTGRES, "state": "ready"}.items()
    assert log_of(session, "db").count("ready to accept connections") == 2  # it restarted once
    assert f"db  {POSTGRES}  ready after" in project.mur("trace", "show").stdout
    assert project.mur("trace", "verify").returncode == 0
    eventually(lambda: not remains(engine, session))


def test_any_client_reaches_the_listed_ports_and_no_others_and_a_death_is_reported(project, engine):
    project.env |= {"TOKEN": "made-up-token-1", "ARGUMENT_SECRET": "made-up-secret-2"}
    web = {
        "image": REDIS,
        "port": [80, 2525],
        "command": ["sh", "-c", SCRIPT, "sh", "${ARGUMENT_SECRET}"],
        "env": {"GREETING": "costs $$5 $(HOME)", "API_TOKEN": "${TOKEN}"},
    }
    cache = CACHE | {"command": "--maxmemory 7mb"}
    commands = {
        "redis-cli -h cache config get maxmemory": f"maxmemory\n{7 << 20}",
        "curl -s http://web/": "costs $$5 $(HOME)",
        "curl -s --noproxy '*' http://web/": "costs $$5 $(HOME)",
        "curl -s --proxytunnel http://WEB/": "costs $$5 $(HOME)",
        'curl -s --proxy "socks5h://${http_proxy#*//}" http://web/': "costs $$5 $(HOME)",
        "head -1 </dev/tcp/web/2525": "220 hello",
        "curl -s -o /dev/null -w '%{http_code}' http://web:8081/": "403",
        "curl -s --noproxy '*' http://web:8081/; echo $?": "7",
    }
    die = "redis-cli -h cache shutdown nosave; until curl -s cache:6379 | grep 'not running'; do sleep 0.1; done"
    last = ["curl -s http://web/facts", die, "redis-cli -h cache ping"]
    project.scripted([*map(bash, [*commands, *last]), "done"], sandbox={"services": {"web": web, "cache": cache}})
    done = project.mur("run", "--task", "Go.")
    (session,) = project.sessions()

    assert done.returncode == 0, done.stderr
    assert session.stdouts[: len(commands)] == list(commands.values())
    capabilities, names, hosts = session.stdouts[len(commands)].splitlines()
    assert int(capabilities.split()[1], 16) == 0x200005FB  # no NET_RAW, NET_ADMIN, SYS_ADMIN, SYS_PTRACE or MKNOD
    assert names == "2"
    assert "Read-only file system" in hosts
    (denial,) = (each for each in session.events("network") if each["decision"] == "denied")
    assert (denial["host"], denial["port"], denial["reason"]) == ("web", 8081, "service_port_not_listed")
    assert set(log_of(session, "web").splitlines()) >= {"to stderr: [redacted]", "to stdout: [redacted]"}

    assert "warning: the service cache exited with status 0" in done.stderr
    assert session.events("service")[-1].items() >= {"name": "cache", "state": "exited", "exit_code": 0}.items()
    assert session.exit_codes[-1] == 1
    assert session.events("network")[-1]["error"] == "the service is not running"
    eventually(lambda: not remains(engine, session))


@pytest.mark.parametrize(
    ("service", "expected"),
    [
        (
            {"image": POSTGRES, "port": 5432},
            ["exited with status 1 before it was ready", "│ Error: the database is not initialised"],
        ),
        (
            {"image": REDIS, "port": 1234, "ready_seconds": 2, "command": ["sh", "-c", "echo waiting; sleep 999"]},
            ["did not listen on port 1234 within 2 s", "│ waiting"],
        ),
        (
            {"image": REDIS, "port": 1234, "command": "sh -c 'exec tail /dev/zero'"},
            ["ran out of memory before it was ready", "raise capabilities.resources.cgroup_memory_bytes"],
        ),
    ],
    ids=["exits", "silent", "memory"],
)
def test_a_service_that_is_never_ready_fails_the_start_with_the_end_of_its_log(project, engine, service, expected):
    resources = {"cgroup_memory_bytes": 200 << 20}
    project.scripted(sandbox={"services": {"db": service}, "setup": "true"}, capabilities={"resources": resources})
    done = project.mur("exec", "--", "echo", "ran")
    (session,) = project.sessions()

    assert done.returncode != 0
    assert (done.stdout, session.events("setup")) == ("", [])
    if engine == "docker" and is_podman():  # which does not say why a container was killed
        expected = [text.replace("ran out of memory", "exited with status 137") for text in expected]
    for text in ("error[E-RUN-017]: murmur.yaml:", "sandbox.services.db: ", *expected):
        assert text in done.stderr
    eventually(lambda: not remains(engine, session))


def test_a_service_has_no_network_and_ends_with_its_volume_when_mur_is_killed(project, engine):
    project.scripted(
        [bash("sleep 999")], sandbox={"services": {"cache": CACHE}}, capabilities={"resources": {"max_processes": 99}}
    )
    process, session, _ = project.start_session("--task", "Go.")
    eventually(lambda: session.events("service"), 120)
    (companion, *_) = sorted(name for name in remains(engine, session) if "service" in name)
    if engine == "docker":
        (server,) = json.loads(docker("inspect", f"{companion}-server"))
        (volume,) = (each["Name"] for each in server["Mounts"] if each["Type"] == "volume")
        assert server["HostConfig"]["PidsLimit"] in (99, 4 * 99 + 1024)  # the second is gVisor's
        devices = docker("exec", server["Id"], "cat", "/proc/net/dev").splitlines()[2:]
        assert [line.split(":")[0].strip() for line in devices] == ["lo"]
    else:
        pod = json.loads(kubectl("get", "pod", companion, "-o", "json"))
        assert [each["name"] for each in pod["spec"]["initContainers"]] == ["network-lock", "service"]

    process.kill()

    eventually(lambda: not remains(engine, session), 60)
    if engine == "docker":
        eventually(lambda: volume not in docker("volume", "ls", "--quiet"))
