"""A real PostgreSQL server, on loopback."""

import asyncio
import os
import shutil
import subprocess
import tempfile
from contextlib import closing
from itertools import count
from pathlib import Path

import asyncpg
import pytest

from tests.prepare import find_postgres
from tests.support.engines import require
from tests.support.servers import free_port

PASSWORD = "made-up-password"
_NOBODY = 65534  # PostgreSQL refuses to run as root


class Postgres:
    def __init__(self):
        self._programs = find_postgres()
        require(self._programs, "PostgreSQL")
        self._folder = Path(tempfile.mkdtemp(prefix="murmur-postgres-"))
        self._user = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        self._numbers = count()
        self.is_running = False
        if self._user:
            os.chown(self._folder, _NOBODY, _NOBODY)
        self.port = free_port()
        (self._folder / "password").write_text(PASSWORD)
        self._run(
            "initdb", "--username=mur", "--auth=scram-sha-256", "--pwfile=password", "--no-sync", "--encoding=UTF8"
        )
        self.start()

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "--log=log", f"--options={options}")
        self.is_running = True

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", f"--mode={mode}")
        self.is_running = False

    def new_database(self):
        """Returns the URL of an empty database."""
        if not self.is_running:
            self.start()
        name = f"test{next(self._numbers)}"
        query(self._url("postgres"), f"CREATE DATABASE {name}")
        return self._url(name)

    def client(self, program, *arguments):
        """Runs one of PostgreSQL's clients, and returns what it prints."""
        return subprocess.check_output([self._programs / program, *arguments], env={}, text=True)

    def close(self):
        if self.is_running:
            self.stop("immediate")
        shutil.rmtree(self._folder)

    def _url(self, name):
        return f"postgresql://mur:{PASSWORD}@127.0.0.1:{self.port}/{name}?sslmode=disable"

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata=data", *arguments]
        subprocess.run(command, cwd=self._folder, env={}, check=True, stdout=subprocess.DEVNULL, **self._user)


def query(url, statement):
    async def fetch():
        connection = await asyncpg.connect(url)
        try:
            return [tuple(row) for row in await connection.fetch(statement)]
        finally:
            await connection.close()

    return asyncio.run(fetch())


@pytest.fixture(scope="session")
def postgres():
    with closing(Postgres()) as started:
        yield started


@pytest.fixture
def database(project, postgres):
    """Gives the project's servers an empty PostgreSQL database to share."""
    url = project.env["MURMUR_DATABASE"] = postgres.new_database()
    return url
