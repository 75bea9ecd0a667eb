"""`mur send`."""

import asyncio
import os
import sys
from contextlib import aclosing

from murmur.a2a.access import token_from_environment
from murmur.a2a.client import Client, PeerError
from murmur.a2a.peers import Peer, full_url
from murmur.errors import MurError, Notice
from murmur.ids import new_id
from murmur.progress import working
from murmur.session.registry import find
from murmur.tasks.task import TaskStatus
from murmur.text import MAX_FILE_BYTES, decode_text
from murmur_cli.terminal import one_line, print_out, printable, show_notice

NEEDS_INPUT = 3  # as an exit code


def recipient(address: str) -> tuple[Peer, str | None]:
    """The agent at an address. For the id of a served session, also the context that leads to that session."""
    try:
        entry = find(address, by_url=True)
        return Peer(entry.url, token_from_environment()), None if entry.name == address else entry.context_id
    except MurError:
        if ":" not in address:
            raise
    try:
        full_url(address)
    except ValueError as error:
        raise MurError("E-A2A-002", f"the address {error}", "give a name from `mur ps`, or a URL") from None
    return Peer(address, token_from_environment()), None


def message_text(argument: str) -> str:
    if argument == "-":
        text = decode_text(sys.stdin.buffer.read(MAX_FILE_BYTES + 1), "stdin")
    else:
        text = os.fsencode(argument).decode(errors="replace")
    if not text.strip():
        raise MurError("E-IO-003", "the message is empty", "give the task's text")
    return text


async def send_message(peer: Peer, text: str, context_id: str | None, seconds: int | None, *, wait: bool) -> int:
    status: TaskStatus | None = None
    async with aclosing(Client(peer)) as client:
        try:
            async with asyncio.timeout(seconds):
                status = await client.send(new_id("msg"), text, context_id=context_id)
                if wait:
                    with working(show_notice, "waiting for the answer"):
                        status = await client.wait(status)
        except (TimeoutError, asyncio.CancelledError) as error:
            if status:
                await client.abandon(status)
            if isinstance(error, TimeoutError):
                raise PeerError(f"{peer.url} did not answer within {seconds} s") from None
            raise
    return _show(status, wait=wait)


def _show(status: TaskStatus, *, wait: bool) -> int:
    if status.state not in ("submitted", "working", "completed", "input-required"):
        if status.answer:
            print_out(printable(status.answer))
        raise PeerError(f"the task is {status.state}" + (f": {status.note}" if status.note else ""))
    if not wait and status.task_id:
        print_out(one_line(status.task_id))
        return 0
    if status.state == "input-required":
        print_out(printable(status.note))
        show_notice(Notice("note", "the task is waiting for your reply", "send it with `mur send`"))
        return NEEDS_INPUT
    print_out(printable(status.answer))
    return 0
