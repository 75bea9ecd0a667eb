"""A user's project and home, holding every format that `mur` stores.

`python -m tests.promises.sample NAME` has this version write one. Do so whenever a format changes, and never replace
an older sample: it stands for the files that users have.
"""

import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from tests.a2a.capsules import delegate
from tests.artifacts.samples import succeeds
from tests.rig.rigs import case, rig_test, scripted, write_rig
from tests.serve.served import Served, attached
from tests.support.postgres import Postgres
from tests.support.project import Project, bash
from tests.support.providers import KEY, Anthropic, Gemini
from tests.support.small_agent import TASK, write_agent_capsule

SAMPLES = Path(__file__).with_name("samples")
API_SAMPLE = SAMPLES / "python-api.tar.xz"  # the first that has a session of `murmur.Sandbox`
DELTA_SAMPLE = SAMPLES / "deltas.tar.xz"  # the first that has a trace with `message_lists: delta`
AGENT_SAMPLE = SAMPLES / "external-agent.tar.xz"  # the first with an external agent, attachments and a task's history
SEAL_SAMPLE = SAMPLES / "seals.tar.xz"  # the first with seals, their key, and a second terminal
COPY_SAMPLE = SAMPLES / "copies.tar.xz"  # the first with private copies
EVALUATION_SAMPLE = SAMPLES / "evaluation.tar.xz"  # the first with an evaluation
DATABASE_SAMPLE = SAMPLES / "databases.tar.xz"  # the first with a server's database, and its callers' records
PLACE = "/srv"  # snapshots and volumes belong to a workdir's path, so a sample is always opened at the same one


def project_in(root, name="project"):
    project = Project(root / name, root / "home")
    project.use_engine("bubblewrap")
    return project


@contextmanager
def in_place(project):
    launcher, env = project.launcher, project.env
    mapping = ["--dev-bind", "/", "/", "--bind", project.folder.parent, PLACE]
    project.launcher = ["bwrap", *mapping, "--chdir", f"{PLACE}/{project.folder.name}", *launcher]
    project.env = env | {"HOME": f"{PLACE}/home"}
    try:
        yield
    finally:
        project.launcher, project.env = launcher, env


def unpack(sample, root):
    subprocess.run(["tar", "--extract", "--same-permissions", "--file", sample], cwd=root, check=True)
    return root


def write_project(project):
    """A config, an archive, both stores, a lock, a trace with blobs, a conversation, volumes and snapshots."""
    project.write("count/murmur.yaml", {"name": "count", "version": "1.0.0"})
    project.write("count/bin/count", "#!/bin/sh\necho three\n").chmod(0o755)
    project.write("notes.txt", "mine\n").chmod(0o640)
    count = {"tool_calls": [{"name": "count", "input": {}}]}
    work = bash("echo theirs >notes.txt; ln -s notes.txt link; cat cache/runs; curl -s https://unlisted.test")
    driver = {"name": "murmur-driver-script", "version": "1.0.0", "runtime": "driver"}
    project.scripted(
        [count, work, "It is done."],
        artifacts=[driver, {"name": "count", "version": "1.0.0"}],
        sandbox={"setup": {"run": ["printf x >>cache/runs"]}, "volumes": ["cache"]},
    )
    with in_place(project):
        succeeds(project, "beta", "enable", "topology")
        succeeds(project, "build", "count", "--output", "count.mur.zip")
        succeeds(project, "publish", "count.mur.zip")
        succeeds(project, "install", "./count.mur.zip")
        succeeds(project, "run", "--workdir", ".", "--task", "Do it.")


def write_recorded_rig(project):
    with Anthropic([bash("echo 42"), "It is 42."]) as provider:
        project.write("worker.yaml", provider.manifest(inference={"api_key": "${MODEL_KEY}"}))
        members = {"lead": scripted(delegate("worker"), "done", calls=["worker"]), "worker": "worker.yaml"}
        write_rig(project, members, case(calls="lead -> worker", tools={"worker": ["bash"]}))
        rig_test(project, "--record", env={"MODEL_KEY": KEY})


def write_served_task(project):
    project.scripted([bash("cp in/given.txt out/made.txt"), "Copied."], name="served")
    served = Served(project, ["."])
    task = served.caller(capsule="served").send(blocking=True, parts=[{"text": "Copy."}, attached("given.txt", b"ab")])
    project.write("task-id", task["id"])
    served.stop()


def write_shared_database(project):
    """A dump of PostgreSQL, with a task, its file, its conversation and its tokens. Also a caller's record."""
    project.scripted([bash("echo ab > out/made.txt"), "Made."], name="shared")
    project.write("tokens", "ada: token-of-ada capsules=shared sessions=2 daily-tokens=1_000_000\n")
    with closing(Postgres()) as postgres:
        url = postgres.new_database()
        served = Served(project, [".", "--database", url, "--tokens", "tokens", "--sessions", "records"])
        served.caller("ada", "shared").send(blocking=True, messageId="first", contextId="one")
        served.stop()
        project.write("dump.sql", postgres.client("pg_dump", url, "--no-owner"))


def write_sandbox_session(project):
    program = """
from murmur import Sandbox
with Sandbox(sessions="records") as box:
    box.write_file("given.txt", "ab")
    box.spawn("sleep 1000")
    box.expose(8000)
    box.exec(["cat", "given.txt"])
"""
    subprocess.run([sys.executable, "-c", program], cwd=project.folder, env=project.env, check=True)


def write_deltas(project):
    project.scripted([bash("echo one"), bash("echo two"), "Both ran."], trace={"message_lists": "delta"})
    with in_place(project):
        succeeds(project, "run", "--workdir", ".", "--task", "Count.")


def write_attachments(project):
    with Gemini([bash("echo one"), "It ran."]) as provider:
        project.write("murmur.yaml", provider.manifest(inference={"api_key": "${MODEL_KEY}"}))
        with in_place(project):
            succeeds(project, "run", "--workdir", ".", "--task", "Go.", env={"MODEL_KEY": KEY})


def write_external_agent(project):
    write_agent_capsule(project)
    with in_place(project):
        succeeds(project, "run", "--workdir", ".", "--task", TASK)
        succeeds(project, "exec", "--workdir", ".", "--", "cat", "greeting.txt")


def write_sealed_session(project):
    """A seal, the key that made it, and the events of a published port and of a second terminal."""
    project.scripted(sandbox={"ports": ["0:3000"]})
    first = project.start("exec", "--workdir", ".", "--", "sh", "-c", "echo up; cat", stdin=subprocess.PIPE)
    first.stdout.readline()
    succeeds(project, "shell", "--session", "@1", "--", "echo", "second")
    first.communicate("")
    project.write("key.pub", succeeds(project, "trace", "key").stdout)


def write_copies(project):
    """A session whose work has been applied, and a copy whose work has not."""
    for name in ("edited", "gone", "untouched", "build/old"):
        project.write(name, "mine\n")
    project.write(".gitignore", "build/\n")
    project.scripted()
    with in_place(project):
        succeeds(project, "exec", "--copy", "--", "touch", "applied")
        succeeds(project, "apply")
        work = "echo theirs | tee edited build/new; rm gone; ln -s edited link; ln -s /etc out"
        succeeds(project, "exec", "--copy", "--", "sh", "-c", work)


def write_evaluation(project):
    """One case on two arms, of which the baseline passes."""
    project.scripted([bash("echo new > a.txt"), "Done."], observability={"eval": {"scorers": [{"type": "exit_ok"}]}})
    project.write("idle/script.yaml", ["Done."])
    project.write("idle/murmur.yaml", (project.folder / "murmur.yaml").read_text())
    project.write("start/a.txt", "old\n")
    project.write("eval.jsonl", '{"case_id": "a", "task": "Go.", "start": "start", "check": "grep new a.txt"}')
    with in_place(project):
        succeeds(project, "eval", "run", "--variant", "idle", "--max-tokens", 100_000)


def _kept(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    is_passing = entry.name.endswith(("/workdir", "/serve.log", "/serve.out", ".murmur/cache"))
    is_stored = any(each in entry.name for each in ("/snapshots/", "/files/")) or entry.name == "./evaluation/workdir"
    return None if is_passing and not is_stored else entry


PARTS = {
    "project": write_project,
    "rig": write_recorded_rig,
    "served": write_served_task,
    "shared": write_shared_database,
    "api": write_sandbox_session,
    "deltas": write_deltas,
    "attachments": write_attachments,
    "agent": write_external_agent,
    "seals": write_sealed_session,
    "copies": write_copies,
    "evaluation": write_evaluation,
}


def write_sample(name):
    with tempfile.TemporaryDirectory() as folder:
        for part, write in PARTS.items():
            with closing(project_in(Path(folder), part)) as project:
                write(project)
        with tarfile.open(SAMPLES / f"{name}.tar.xz", "x:xz") as archive:
            archive.add(folder, ".", filter=_kept)


if __name__ == "__main__":
    write_sample(*sys.argv[1:])
