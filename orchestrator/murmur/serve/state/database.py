"""A server's database: PostgreSQL if it has replicas, or else a SQLite file.

The other modules of this package are plain functions of a connection. `Database.read` and `write` run them on an async
driver, so they never block the event loop, and all that differs between the two databases is in this file.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar
from urllib.parse import urlsplit

import asyncpg
from sqlalchemy import URL, ColumnElement, Connection, Double, Table, cast, event, func, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from murmur.errors import MurError, io_error
from murmur.locations import murmur_home

SQLITE_FILE = "state.sqlite"
CONNECTIONS = 8
CONNECT_SECONDS = 5
TRANSACTION_SECONDS = 20

_LIBPQ_TIMEOUTS = ("connect_timeout", "keepalives", "tcp_user_timeout")  # the two above take their place
_FAILURES = (SQLAlchemyError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)

P = ParamSpec("P")
T = TypeVar("T")


class DatabaseError(MurError):
    """The database is out of reach, or refused a statement."""


class Database:
    """Runs transactions. One that has begun is completed even if its caller is cancelled."""

    def __init__(self, engine: AsyncEngine, place: str) -> None:
        self.is_shared = engine.dialect.name == "postgresql"
        self._engine = engine
        self._place = place
        self._running: set[asyncio.Task[Any]] = set()

    async def read(self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls a function that changes nothing. Raises DatabaseError."""
        return await self._run(lambda connection: query(connection, *args, **kwargs), writes=False)

    async def write(self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls a function in a transaction, which any exception rolls back. Raises DatabaseError."""
        return await self._run(lambda connection: change(connection, *args, **kwargs), writes=True)

    async def close(self) -> None:
        if self._running:
            await asyncio.wait(self._running, timeout=CONNECT_SECONDS)
        await self._engine.dispose()

    async def _run(self, work: Callable[[Connection], T], *, writes: bool) -> T:
        running = asyncio.create_task(self._transact(work, writes))
        self._running.add(running)
        running.add_done_callback(self._running.discard)
        running.add_done_callback(lambda done: done.cancelled() or done.exception())  # its caller may be gone
        return await asyncio.shield(running)

    async def _transact(self, work: Callable[[Connection], T], writes: bool) -> T:
        try:
            async with asyncio.timeout(TRANSACTION_SECONDS), self._engine.begin() as connection:
                if writes:
                    await connection.exec_driver_sql(_BEGIN_WRITING[connection.dialect.name])
                return await connection.run_sync(work)
        except _FAILURES as error:
            cause = str(getattr(error, "orig", None) or error) or "it does not answer"
            if self.is_shared:
                raise DatabaseError("E-SRV-001", f"cannot use the database at {self._place}: {cause}") from None
            raise DatabaseError("E-IO-003", f"cannot keep the state of tasks in {self._place}: {cause}") from None


_BEGIN_WRITING = {
    # A replica that freezes in a transaction must not keep the others from its locks.
    "postgresql": f"SET LOCAL idle_in_transaction_session_timeout = '{TRANSACTION_SECONDS}s'",
    "sqlite": "BEGIN IMMEDIATE",
}


@asynccontextmanager
async def open_database(url: str | None) -> AsyncIterator[Database]:
    """Gives the PostgreSQL database at `url`, or with none the SQLite file in the home folder. It is migrated first."""
    database = _postgresql(url) if url else sqlite_database(state_folder() / SQLITE_FILE)
    try:
        await database.write(_migrate)
        yield database
    finally:
        await database.close()


def state_folder() -> Path:
    """The folder of a lone server's files. It is made if it is missing."""
    folder = murmur_home() / "serve"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise io_error(error, f"create {folder}") from None
    return folder


def sqlite_database(path: Path) -> Database:
    # One connection, so that this process's writers wait in a queue, and not in SQLite's sleeps.
    engine = create_async_engine(
        URL.create("sqlite+aiosqlite", database=str(path)), pool_size=1, max_overflow=0, pool_reset_on_return=None
    )

    @event.listens_for(engine.sync_engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for setting in ("journal_mode = WAL", "synchronous = NORMAL"):
            connection.cursor().execute(f"PRAGMA {setting}")

    return Database(engine, str(path))


def _postgresql(url: str) -> Database:
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("postgres", "postgresql"):
            raise ValueError
        place = f"{parts.hostname or 'localhost'}:{parts.port or 5432}"  # the rest may hold a password
    except ValueError:
        hint = "write it as postgresql://USER:PASSWORD@HOST:PORT/NAME, with any special character percent-encoded"
        raise MurError("E-SRV-001", "the database's URL is not one of PostgreSQL", hint) from None
    # asyncpg reads the URL itself, with `sslmode` and the PG* variables. It sends keys that it lacks to the server.
    options = [each for each in parts.query.split("&") if not each.startswith(_LIBPQ_TIMEOUTS)]
    connect = partial(asyncpg.connect, f"{url.partition('?')[0]}?{'&'.join(options)}", timeout=CONNECT_SECONDS)
    engine = create_async_engine(
        "postgresql+asyncpg://", async_creator=connect, pool_size=CONNECTIONS, max_overflow=0, pool_pre_ping=True
    )
    return Database(engine, place)


def lock(connection: Connection, name: str) -> None:
    """Waits until no other transaction holds the lock of this name. In SQLite, each writer is alone anyway."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(func.hashtextextended(f"murmur {name}", 0))))


def now(connection: Connection) -> ColumnElement[float]:
    """The database's time in Unix seconds. Leases go by it, since the clocks of two replicas may differ."""
    if connection.dialect.name == "postgresql":
        return cast(func.extract("epoch", func.clock_timestamp()), Double)
    return cast((func.julianday("now") - 2440587.5) * 86400, Double)


def put(connection: Connection, table: Table, row: dict[str, Any], *, replace: bool) -> bool:
    """Inserts a row. One with the same key is replaced or kept. Returns whether anything was written."""
    insert = (postgresql.insert(table) if connection.dialect.name == "postgresql" else sqlite.insert(table)).values(row)
    if replace:
        values = {name: insert.excluded[name] for name in row if name not in table.primary_key.columns}
        return (
            connection.execute(insert.on_conflict_do_update(index_elements=table.primary_key, set_=values)).rowcount > 0
        )
    return connection.execute(insert.on_conflict_do_nothing()).rowcount > 0


def _migrate(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    lock(connection, "schema")  # replicas start together
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "murmur.serve.state:migrations")
    try:
        command.upgrade(config, "head")
    except CommandError:
        raise MurError("E-SRV-001", "the database is from a later version of mur", "upgrade mur") from None
