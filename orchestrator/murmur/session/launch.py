"""From a capsule and the user's options to an agent that is ready to run. The cheap checks come first."""

import math
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from socket import socket

from murmur.a2a.access import Access
from murmur.a2a.card import Card
from murmur.a2a.inbox import Inbox
from murmur.a2a.listener import Listener, open_port
from murmur.a2a.peers import Peer
from murmur.a2a.roster import Entry, enlisted
from murmur.a2a.store import TaskStore
from murmur.agent.builtin import BuiltinAgent
from murmur.drivers.builtin import open_driver
from murmur.drivers.messages import Driver
from murmur.errors import MurError, Notify
from murmur.manifest import capabilities
from murmur.manifest.capsule import Capsule
from murmur.manifest.schema import Acceptance, AfterTask, Lifecycle
from murmur.manifest.support import check_support
from murmur.sandbox.recorded import create_sandbox
from murmur.session.conversation.history import History, Resumed, conversation_store
from murmur.session.session import Session
from murmur.session.tasks import Task, given_task, waiting_task
from murmur.session.tools.kit import Kit, load_kit
from murmur.trace.writer import Observer
from murmur.workspace.workspace import WorkspaceSource

MEMORY_CONTEXT = "default"


@dataclass(frozen=True)
class LaunchOptions:
    task: str | None = None
    workdir: Path | None = None
    bind: str = "127.0.0.1"
    system_prompt: str | None = None
    task_acceptance: Acceptance | None = None
    after_task: AfterTask | None = None
    driver: Driver | None = None  # in place of the manifest's
    tasks: Sequence[Task] = ()  # in place of `task`; all are run, whatever the lifecycle
    in_a_copy: bool = False
    as_found_by: Path | None = None
    port: int | socket | None = None  # in place of the manifest's; a listening socket is closed with the launch
    tokens: Mapping[str, str] | None = field(default=None, repr=False)  # by caller, in place of MURMUR_A2A_TOKEN
    peers: Mapping[str, Peer] | None = None  # in place of the manifest's
    context: str | None = None  # the context of the launch's own task
    resume: str | None = None  # the address of a session, whose conversation that task goes on with


@dataclass(frozen=True)
class Launched:
    session: Session
    entry: Entry

    @property
    def address(self) -> str:
        """The host:port of its A2A listener."""
        return self.entry.url


@asynccontextmanager
async def launch(
    capsule: Capsule, options: LaunchOptions, notify: Notify, observers: Sequence[Observer] = ()
) -> AsyncIterator[Launched]:
    async with AsyncExitStack() as held:
        if isinstance(options.port, socket):
            held.enter_context(options.port)
        capsule = _with_peers(capsule, options.peers)
        manifest = capsule.manifest
        check_support(capsule, notify, launching=True)
        lifecycle = _lifecycle(capsule, options)
        capsule = capsule.amended(lifecycle=lifecycle)
        tasks = options.tasks or _first_tasks(capsule, options, lifecycle)
        driver = options.driver or open_driver(capsule, notify)
        held.push_async_callback(driver.close)
        kit = await load_kit(capsule, notify)
        resumed = _resumed(capsule, options)
        tasks = _in_context(tasks, options, resumed, kit, lifecycle)
        history = History(conversation_store(capsule), resumed, notify, threaded=lifecycle.conversation == "threaded")
        agent, first_task_seconds = (
            BuiltinAgent(capsule, driver, kit, history, options.system_prompt),
            _first_task_seconds(),
        )
        access = Access.from_environment() if options.tokens is None else Access(options.tokens)
        port = manifest.network.internal_port if options.port is None else options.port
        listening = held.enter_context(open_port(options.bind, port)) if isinstance(port, int) else port
        listener = Listener(listening, access)

        inputs = [task.file for task in tasks if task.file]
        source = WorkspaceSource(options.workdir, options.in_a_copy, options.as_found_by, inputs)
        sandbox = await held.enter_async_context(create_sandbox(capsule, source, notify, observers))
        layout = sandbox.layout
        entry = Entry(
            listener.address, os.getpid(), layout.session_id, manifest.name, manifest.version, str(layout.folder)
        )
        store = TaskStore(held.enter_context(enlisted(entry, sandbox.stop, notify)))
        inbox = Inbox(lifecycle, held.enter_context(closing(store)))
        for task in tasks:
            inbox.add(task)
        await held.enter_async_context(listener.serving(Card(manifest, list(agent.tool_names)), inbox))
        yield Launched(Session(sandbox, agent, inbox, first_task_seconds), entry)


def _with_peers(capsule: Capsule, peers: Mapping[str, Peer] | None) -> Capsule:
    """They go into the manifest, so that their tokens are secrets like any other."""
    if peers is None:
        return capsule
    written = {name: capabilities.Peer(url=peer.url, token=peer.token) for name, peer in peers.items()}
    return capsule.amended("capabilities", "network", peers=written)


def _lifecycle(capsule: Capsule, options: LaunchOptions) -> Lifecycle:
    overrides = {"task_acceptance": options.task_acceptance, "after_task": options.after_task}
    return capsule.manifest.lifecycle.model_copy(update={key: value for key, value in overrides.items() if value})


def _first_tasks(capsule: Capsule, options: LaunchOptions, lifecycle: Lifecycle) -> list[Task]:
    if options.task is not None:
        return [given_task(options.task)]
    task = waiting_task(options.workdir, None if lifecycle.task_acceptance == "queue" else capsule.folder)
    if not task and lifecycle.task_acceptance == "none":
        raise MurError("E-RUN-007", "there is no task, and this capsule accepts no messages", "pass --task")
    return [task] if task else []


def _resumed(capsule: Capsule, options: LaunchOptions) -> Resumed | None:
    if options.resume is None:
        return None

    from murmur.session.conversation.resume import find_resumed

    return find_resumed(capsule, options.resume, options.workdir)


def _in_context(
    tasks: Sequence[Task], options: LaunchOptions, resumed: Resumed | None, kit: Kit, lifecycle: Lifecycle
) -> Sequence[Task]:
    context = resumed.key.context_id if resumed else options.context
    if context and not tasks:
        raise MurError("E-RUN-007", "--context and --resume are for a task of your own", "pass --task")
    if not context and not options.tasks and kit.remembers and lifecycle.conversation == "stateless":
        context = MEMORY_CONTEXT  # in a new context for each run, there would be nothing to remember
    return [replace(task, context_id=context) for task in tasks] if context else tasks


def _first_task_seconds() -> float:
    text = os.environ.get("MURMUR_A2A_TIMEOUT_SECS") or "30"
    try:
        if 0 < (seconds := float(text)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise MurError("E-MAN-003", f"MURMUR_A2A_TIMEOUT_SECS is {text!r}", "set it to a number of seconds")
