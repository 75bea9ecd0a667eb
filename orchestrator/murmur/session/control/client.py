"""Finds the running session that a user means, and asks it for something."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from typing import Any

from murmur.errors import MurError, io_error
from murmur.locations import control_folder
from murmur.session.control.messages import Connection, Message
from murmur.session.control.sockets import connect, listening_sessions
from murmur.trace.addresses import MAX_NAMED, by_ordinal, find_traces, resolve_address

ANSWER_SECONDS = 10
LISTING_SECONDS = 2


async def find_session(address: str | None) -> str:
    """The id of the running session that an address names. With none, of the only one. Raises MurError.

    `@N` counts the sessions of the current folder, as for `mur trace`, or the running ones if it has none. An id, the
    end of one, and a capsule's name work from any folder.
    """
    running = listening_sessions()
    if address is None:
        found = running
    elif not address or "/" in address or (address.startswith("@") and find_traces()):
        found = [resolve_address(address).absolute().parent.name]
        if found[0] not in running:
            raise MurError("E-CTL-001", f"{address} is {found[0]}, which is not running", await _hint(running))
    elif address.startswith("@"):
        found = [by_ordinal(address, running)] if running else []
    else:
        named = [each for each, about in (await _describe(running)).items() if about.get("name") == address]
        found = named or [each for each in running if each.endswith(address.lower())]
    if len(found) > 1:
        problem = f"{address!r} matches {len(found)} sessions" if address else f"{len(found)} sessions are running"
        raise MurError("E-CTL-001", problem + await _listing(found), "name one by its id, or the end of that")
    if not found:
        problem = f"no running session matches {address!r}" if running else "no session is running"
        raise MurError("E-CTL-001", problem, await _hint(running))
    return found[0]


async def ask(session_id: str, operation: str, **arguments: Any) -> Message:
    """Asks a session for one of `operations.OPERATIONS`, and returns the result. Raises MurError."""
    async with asking(session_id, operation, **arguments) as session:
        result: Message = (await session.receive())["result"]
        return result


@asynccontextmanager
async def asking(session_id: str, operation: str, **arguments: Any) -> AsyncIterator[Connection]:
    """Sends a request, and gives the connection on which its answers come. Raises MurError if that is lost."""
    async with _connected(session_id, ANSWER_SECONDS) as (session, _):
        await session.send(operation=operation, arguments=arguments)
        yield session


@asynccontextmanager
async def _connected(session_id: str, seconds: float) -> AsyncIterator[tuple[Connection, Message]]:
    """Gives a connection, and what the session says that it is."""
    ended = MurError("E-CTL-003", f"the session {session_id} has ended")
    silent = MurError("E-CTL-002", f"the session {session_id} does not answer", "if it is suspended, continue it")
    try:
        session = await Connection.of(connect(session_id))
    except (FileNotFoundError, ConnectionError):
        raise ended from None
    except BlockingIOError:
        raise silent from None
    except OSError as error:
        raise io_error(error, f"connect to {control_folder() / session_id}") from None
    with closing(session):
        try:
            try:
                about = await asyncio.wait_for(session.receive(), seconds)
            except TimeoutError:
                raise silent from None
            yield session, about
        except ConnectionError:
            raise ended from None


async def _describe(session_ids: Sequence[str]) -> dict[str, Message]:
    """What each session says that it is. That is empty for one that does not answer."""

    async def describe(session_id: str) -> Message:
        with suppress(MurError):
            async with _connected(session_id, LISTING_SECONDS) as (_, about):
                return about
        return {}

    return dict(zip(session_ids, await asyncio.gather(*map(describe, session_ids)), strict=True))


async def _listing(session_ids: Sequence[str]) -> str:
    rows = (await _describe(session_ids[-MAX_NAMED:])).items()
    return "".join(f"\n  {each}  {about.get('name', '')}  {about.get('folder', '')}".rstrip() for each, about in rows)


async def _hint(running: Sequence[str]) -> str | None:
    return f"these are running:{await _listing(running)}" if running else None
