"""Starts `mur serve`'s server, and drains it at the end."""

import asyncio
import os
import socket
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from murmur.a2a.app import App
from murmur.a2a.card import Card
from murmur.a2a.listener import address_of, open_port
from murmur.a2a.server import Server
from murmur.engines.replica import current_replica
from murmur.errors import MurError, io_error
from murmur.manifest.capsule import Capsule
from murmur.network.hosts import as_address, join_authority
from murmur.serve.callers import Callers, CapsuleAccess
from murmur.serve.capsule_service import CapsuleService
from murmur.serve.capsules import as_served, load_capsules, prepare, takes_tasks
from murmur.serve.cleanup import FORGET_INTERVAL_SECONDS, forget_old, sweep_pods, sweep_unused
from murmur.serve.draining import DrainMiddleware
from murmur.serve.host_locks import lock_capsule
from murmur.serve.lease import RENEWALS
from murmur.serve.logs import log
from murmur.serve.metrics import Metrics
from murmur.serve.open_files import check_open_files
from murmur.serve.periodic import repeat
from murmur.serve.records.service import open_records
from murmur.serve.replica import Replica
from murmur.serve.routes import CAPSULES_PATH, make_app
from murmur.serve.settings import Settings
from murmur.serve.state.database import Database, open_database, state_folder
from murmur.serve.state.importing import import_capsule
from murmur.threads import in_thread
from murmur.trace.writer import Observer

if TYPE_CHECKING:
    from murmur.serve.sandboxes.service import SandboxService


@asynccontextmanager
async def serving(paths: Sequence[Path], settings: Settings, observers: Sequence[Observer] = ()) -> AsyncIterator[None]:
    """Serves the capsules at `paths` while the context is open. On exit, it drains the server."""
    capsules = load_capsules(paths, settings)
    check_open_files(capsules, settings.max_sessions)
    names = [capsule.manifest.name for capsule in capsules]
    callers, metrics = Callers(settings.tokens, names), Metrics(settings.max_sessions)
    async with AsyncExitStack() as stack:
        listening = stack.enter_context(_listen(settings, callers))
        address = _replica_address(settings, listening)
        for capsule in capsules:
            await prepare(capsule, with_agent=takes_tasks(capsule, settings))
        _check_writable(settings.sessions)
        database = await stack.enter_async_context(_open_state(capsules, settings))
        await in_thread(lambda: sweep_unused(settings.sessions))
        records = await stack.enter_async_context(open_records(settings, callers, metrics))
        replica = Replica(settings, callers, metrics, observers, records, database, names, address)
        if database.is_shared:
            current_replica.set(replica.id)
        sandboxes = _sandbox_service(capsules, replica)
        replica.membership.on_loss += [replica.pool.stop_all, *([sandboxes.stop_all] if sandboxes else [])]
        await stack.enter_async_context(replica.membership.joined(partial(sweep_pods, capsules)))

        apps, services = {}, []
        for capsule in (as_served(each, settings) for each in capsules if takes_tasks(each, settings)):
            name = capsule.manifest.name
            path = f"{CAPSULES_PATH}{name}/"
            services.append(service := CapsuleService(capsule, address_of(listening) + path, replica))
            apps[name] = App(_card(capsule), service, CapsuleAccess(callers, name), path, settings.public_url)
        routes = [*records.routes, *(sandboxes.routes if sandboxes else [])]
        middleware = DrainMiddleware(make_app(apps, routes, replica), replica.pool)
        server = Server(listening, middleware)
        stack.push_async_callback(server.stop)
        stack.callback(asyncio.create_task(repeat(partial(forget_old, database), FORGET_INTERVAL_SECONDS)).cancel)
        if database.is_shared:  # a caller's sessions on another replica may need the place of its idle ones here
            stack.callback(
                asyncio.create_task(repeat(replica.end_all_surplus, settings.lease_seconds / RENEWALS)).cancel
            )
        log("listening", url=f"http://{address_of(listening)}", capsules=names, replica=current_replica.get())
        try:
            for service in services:
                replica.pool.keep_warm(service.plan, settings.warm)
            yield
        finally:
            await _drain(replica, sandboxes, middleware, server)
    log("stopped")


@asynccontextmanager
async def _open_state(capsules: Sequence[Capsule], settings: Settings) -> AsyncIterator[Database]:
    """Gives the server's database. A lone server first takes over what the last one of its capsules has left."""
    with ExitStack() as locks:
        for capsule in capsules if not settings.database else ():
            lock_capsule(locks, capsule.manifest.name)
        async with open_database(settings.database) as database:
            if not database.is_shared:
                for capsule in capsules:
                    await import_capsule(database, state_folder(), capsule.manifest.name)
                await sweep_pods(capsules)  # only now: the locks show that no other server is using them
            await forget_old(database)
            yield database


async def _drain(
    replica: Replica, sandboxes: "SandboxService | None", middleware: DrainMiddleware, server: Server
) -> None:
    seconds = replica.settings.drain_seconds
    log("draining", seconds=seconds)
    deadline = asyncio.get_running_loop().time() + seconds
    replica.pool.is_draining = True
    replica.membership.lease.announce()
    async with replica.admission:  # a task that is being stored is queued first
        pass
    await asyncio.gather(replica.pool.drain(seconds), *([sandboxes.drain(seconds)] if sandboxes else []))
    with suppress(TimeoutError):
        async with asyncio.timeout_at(deadline):
            if replica.database.is_shared:
                await middleware.until_quiet()
            await server.flush()


def _sandbox_service(templates: Sequence[Capsule], replica: Replica) -> "SandboxService | None":
    if not replica.settings.sandboxes:
        return None

    from murmur.serve.sandboxes.service import SandboxService  # FastAPI is slow to load

    return SandboxService(templates, replica)


def _listen(settings: Settings, callers: Callers) -> socket.socket:
    try:
        listening = open_port(settings.bind, settings.port)
    except MurError as error:
        raise MurError(error.code, error.message, "choose a free --port, and a --bind of this machine") from None
    bound = as_address(listening.getsockname()[0])
    if not callers.need_tokens and not (bound and bound.is_loopback):
        listening.close()
        hint = "pass --tokens, with a file of `caller: token` lines"
        raise MurError("E-A2A-001", f"listening on {bound} needs tokens, since other machines may reach it", hint)
    return listening


def _replica_address(settings: Settings, listening: socket.socket) -> str:
    """Returns the host and port at which the other replicas reach this one."""
    if settings.replica_address:
        return settings.replica_address
    host, port = listening.getsockname()[:2]
    if host in ("0.0.0.0", "::") and settings.database and not (host := os.environ.get("MURMUR_POD_IP")):
        hint = "pass --replica-address HOST:PORT, or --bind one address"
        raise MurError("E-SRV-001", "the other replicas cannot know at which address to reach this one", hint)
    return join_authority(host, port)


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
