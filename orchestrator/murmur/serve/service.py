"""Starts `mur serve`'s server, and drains it at the end."""

import asyncio
import logging
import socket
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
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
from murmur.serve.open_files import check_open_files
from murmur.serve.pool import ContextPool
from murmur.serve.routes import CAPSULES_PATH, make_router
from murmur.serve.settings import Settings
from murmur.serve.task_store import PersistentTaskStore
from murmur.serve.tokens import read_tokens
from murmur.serve.warm_pool import sweep_unused
from murmur.threads import in_thread
from murmur.trace.writer import Observer

FORGET_INTERVAL_SECONDS = 3600


@asynccontextmanager
async def serving(paths: Sequence[Path], settings: Settings, observers: Sequence[Observer] = ()) -> AsyncIterator[None]:
    """Serves the capsules at `paths` while the context is open. On exit, it drains the server."""
    capsules = load_capsules(paths, settings)
    check_open_files(capsules, settings.max_sessions)
    access = Access(read_tokens(settings.tokens)) if settings.tokens else Access.from_environment()
    pool, metrics = ContextPool(settings.max_sessions), Metrics(settings.max_sessions)
    async with AsyncExitStack() as stack:
        listening = stack.enter_context(_listen(settings, access))
        apps, services = {}, []
        for capsule in capsules:
            await prepare(capsule)
            name = capsule.manifest.name
            path = f"{CAPSULES_PATH}{name}/"
            service = CapsuleService(
                capsule, address_of(listening) + path, pool, metrics, observers, settings.idle_seconds
            )
            stack.callback(service.store.close)
            service.store.recover()
            services.append(service)
            apps[name] = App(_card(capsule), service, access, path, settings.public_url)
        _check_writable(settings.sessions)
        await sweep_pods(capsules)  # only now: the task stores' locks show that no other server is using them
        await in_thread(lambda: sweep_unused(settings.sessions))
        stack.callback(asyncio.create_task(_forget_old_tasks([each.store for each in services])).cancel)
        url = f"http://{address_of(listening)}"
        server = Server(listening, make_router(apps, pool, metrics))
        stack.push_async_callback(server.stop)
        log("listening", url=url, capsules=list(apps))
        try:
            for service in services:
                pool.keep_warm(service.plan, settings.warm)
            yield
        finally:
            log("draining", seconds=settings.drain_seconds)
            deadline = asyncio.get_running_loop().time() + settings.drain_seconds
            await pool.drain(settings.drain_seconds)
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await server.flush()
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
    """Returns a capsule's agent card. No session exists yet, so it lists only the tools that the manifest names."""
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


async def _forget_old_tasks(stores: Sequence[PersistentTaskStore]) -> NoReturn:
    while True:
        for store in stores:
            try:
                store.forget_old()
            except MurError as error:
                log(error.message, logging.ERROR, code=error.code)
        await asyncio.sleep(FORGET_INTERVAL_SECONDS)
