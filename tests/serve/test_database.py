"""The database's schema, and moving a lone server's state into PostgreSQL."""

import asyncio
import os
import socket
from unittest import mock

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from murmur.serve.state.database import open_database
from murmur.serve.state.tables import metadata
from tests.serve.served import files_of
from tests.support.postgres import PASSWORD, query
from tests.support.project import bash


@pytest.mark.usefixtures("each_database")
def test_the_migrations_make_the_tables_that_the_code_expects(project):
    async def differences():
        async with open_database(project.env.get("MURMUR_DATABASE")) as opened:
            return await opened.read(
                lambda connection: compare_metadata(
                    MigrationContext.configure(connection, opts={"version_table": "murmur_version"}), metadata
                )
            )

    with mock.patch.dict(os.environ, project.env, clear=True):
        assert asyncio.run(differences()) == []


def test_replicas_may_start_together_but_not_on_a_later_versions_database(project, database):
    project.env["MURMUR_DATABASE"] += "&connect_timeout=10&keepalives_idle=30"  # as hosted databases give it
    started = [project.start("database", "import") for _ in range(3)]
    assert {each.communicate() for each in started} == {("imported 0 tasks and 0 conversations\n", "")}
    query(database, "UPDATE murmur_version SET version_num = 'later'")
    project.scripted()
    assert "from a later version of mur" in project.mur("serve", ".", "--port", 0).stderr


def test_a_database_that_cannot_be_used_stops_the_start_and_its_password_is_not_shown(project, database):
    project.scripted()
    project.write("tokens", "ada: token")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for arguments, expected in (
            (["--database", database.replace(PASSWORD, f"{PASSWORD}2")], "password authentication failed"),
            (
                ["--database", f"postgres://mur:{PASSWORD}@127.0.0.1:{closed.getsockname()[1]}/mur"],
                "cannot use the database",
            ),
            (["--database", database.replace("disable", "perhaps")], "sslmode"),
            (["--bind", "0.0.0.0", "--tokens", "tokens"], "--replica-address"),
        ):
            errors = project.mur("serve", ".", "--port", 0, *arguments).stderr
            assert ("E-SRV-001" in errors, expected in errors, PASSWORD in errors) == (True, True, False), errors


def test_a_lone_servers_tasks_and_conversations_are_imported_once(project, server, postgres):
    project.scripted([bash("echo kept > out/file"), "done"], context={"record": True})
    lone = server()
    task = lone.caller().send(blocking=True, contextId="One", messageId="first")
    lone.stop()

    project.env["MURMUR_DATABASE"] = postgres.new_database()
    assert project.mur("database", "import").stdout == "imported 1 task and 1 conversation\n"
    assert (
        project.mur("database", "import", project.home / ".murmur").stdout == "imported 0 tasks and 0 conversations\n"
    )
    served = server()
    assert (served.caller().send(messageId="first"), files_of(task)) == (task, {"file": b"kept\n"})
    session = served.session_of(served.caller().send(blocking=True, contextId="One"))
    assert len(session.events("inference")[0]["message_ids"]) == 5


def test_conversations_in_the_database_keep_to_their_limits(project, server, database):
    project.scripted(context={"record": True, "retain": {"max_messages": 5, "max_age": "1d"}})
    caller = server().caller()
    caller.send(blocking=True, contextId="old")
    query(database, "UPDATE conversations SET time = time - 2 * 86400")
    tasks = [caller.send(blocking=True, contextId="one")["id"] for _ in range(3)]
    assert query(database, "SELECT task FROM conversations ORDER BY time") == [(each,) for each in tasks[1:]]
