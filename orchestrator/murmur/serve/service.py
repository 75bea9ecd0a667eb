"""A server, from its checks to its drain."""

import asyncio
import logging
import socket
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import NoReturn

from murmur.a2a.access import Access
from murmur.a2a.app import App
from murmur.a2a.card import Card
from murmur.a2a.listener import address_of, open_port
from murmur.a2a.server import Server
from murmur.errors import MurError, io_error
from murmur.manifest.capsule import Capsule
from murmur.network.hosts import as_address
from murmur.serve.capsule_service import CapsuleService
from murmur.serve.capsules import load_capsules, prepare, sweep_pods
from murmur.serve.logs import log
from murmur.serve.metrics import Metrics
from murmur.serve.pool import ContextPool
from murmur.serve.routes import CAPSULES_PATH, make_router
from murmur.serve.settings import Settings
from murmur.serve.task_store import PersistentTaskStore
from murmur.serve.tokens import read_tokens
from murmur.serve.warm_pool import sweep_unused
from murmur.threads import in_thread
from murmur.trace.writer import Observer

TIDY_SECONDS = 3600


@asynccontextmanager
async def serving(paths: Sequence[Path], settings: Settings, observers: Sequence[Observer] = ()) -> AsyncIterator[None]:
    """The port answers while this is held. Leaving it drains the server."""
    capsules = load_capsules(paths, settings)
    access = Access(read_tokens(settings.tokens)) if settings.tokens else Access.from_environment()
    pool, metrics = ContextPool(settings.max_sessions), Metrics(settings.max_sessions)
    async with AsyncExitStack() as held:
        listening = held.enter_context(_listen(settings, access))
        apps, receptions = {}, []
        for capsule in capsules:
            await prepare(capsule)
            name = capsule.manifest.name
            path = f"{CAPSULES_PATH}{name}/"
            reception = CapsuleService(
                capsule, address_of(listening) + path, pool, metrics, observers, settings.idle_seconds
            )
            held.callback(reception.store.close)
            reception.store.recover()
            receptions.append(reception)
            apps[name] = App(_card(capsule), reception, access, path, settings.public_url)
        _check_writable(settings.sessions)
        await sweep_pods(capsules)  # only now: the journals' locks show that no other server is using them
        await in_thread(lambda: sweep_unused(settings.sessions))
        held.callback(asyncio.create_task(_tidy([each.store for each in receptions])).cancel)
        url = f"http://{address_of(listening)}"
        held.push_async_callback(Server(listening, make_router(apps, pool, metrics)).stop)
        log("listening", url=url, capsules=list(apps))
        try:
            for reception in receptions:
                pool.keep_warm(reception.plan, settings.warm)
            yield
        finally:
            log("draining", seconds=settings.drain_seconds)
            await pool.drain(settings.drain_seconds)
    log("stopped")


def _listen(settings: Settings, access: Access) -> socket.socket:
    try:
        listening = open_port(settings.bind, settings.port)
    except MurError as error:
        raise MurError(error.code, error.message, "choose a free --port, and a --bind of this machine") from None
    bound = as_address(listening.getsockname()[0])
    if access.tokens is None and not (bound and bound.is_loopback):
        listening.close()
        hint = "pass --tokens, with a file of `caller: token` lines"
        raise MurError("E-A2A-001", f"listening on {bound} needs tokens, since other machines may reach it", hint)
    return listening


def _card(capsule: Capsule) -> Card:
    """It is read before there is a session, so its tools are those that the manifest names."""
    manifest = capsule.manifest
    programs = manifest.capabilities.shell.allow if manifest.capabilities.shell else []
    tools = [artifact.name for artifact in manifest.artifacts if artifact.runtime == "tool"]
    return Card(manifest, [*programs, *tools], takes_files=True)


def _check_writable(sessions: Path) -> None:
    try:
        sessions.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=sessions).close()
    except OSError as error:
        raise io_error(error, f"write to {sessions}") from None


async def _tidy(journals: Sequence[PersistentTaskStore]) -> NoReturn:
    while True:
        for journal in journals:
            try:
                journal.forget_old()
            except MurError as error:
                log(error.message, logging.ERROR, code=error.code)
        await asyncio.sleep(TIDY_SECONDS)
