"""`python -m tests.benchmarks.replicas [TASKS]`: the load of docs/guides/replicas.md, on bubblewrap and PostgreSQL."""

import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.serve.load import Load
from tests.serve.served import TOKENS, Served
from tests.support.postgres import Postgres
from tests.support.project import Project

CLIENTS = 20


def main(tasks=1000):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Postgres()) as postgres,
        closing(Project(Path(folder, "project"), Path(folder, "home"))) as project,
    ):
        project.use_engine("bubblewrap")
        project.env["MURMUR_DATABASE"] = postgres.new_database()
        project.write("tokens", TOKENS)
        Load.write_capsule(project)
        replicas = [Served(project, [".", "--tokens", "tokens"], f"replica-{n}") for n in range(3)]
        found = Load(project, replicas).run(int(tasks), CLIENTS)
        replicas[-1].stop()
    print(f"{tasks} tasks from {CLIENTS} clients in {found.seconds:.0f} s, at a load of {os.getloadavg()[0]:.1f}")
    print(f"ended: {dict(found.states)}\nsent again: {dict(found.retries)}\nproblems: {found.problems}")
    return 1 if found.problems else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
