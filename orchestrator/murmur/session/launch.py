"""From a capsule and the user's options to a session that is ready to run. The cheap checks come first."""

import math
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from murmur.agent.builtin import BuiltinAgent
from murmur.agent.contract import SessionAgent
from murmur.agent.conversation.history import History, OpenStore, Resumed, conversation_store
from murmur.agent.conversation.store import ConversationStore
from murmur.agent.tools.artifacts import ResolvedArtifacts, load_artifacts
from murmur.drivers.builtin import open_driver
from murmur.drivers.messages import Driver
from murmur.errors import MurError, Notify
from murmur.manifest.capsule import Capsule
from murmur.manifest.schema import Lifecycle
from murmur.manifest.support import check_support
from murmur.network.steps import POLICY_ONLY, Approver
from murmur.sandbox.recorded import RecordedSandbox, create_sandbox
from murmur.session.first_task import task_from_argument, task_from_file
from murmur.session.session import Session
from murmur.session.task_environment import CapsuleEnvironment
from murmur.tasks.queue import TaskQueue
from murmur.tasks.task import Task
from murmur.trace.writer import Observer
from murmur.workspace.workspace import WorkspaceSource

if TYPE_CHECKING:
    from murmur.agent.gateway.sources import ReplySource

MEMORY_CONTEXT = "default"


@dataclass(frozen=True)
class LaunchOptions:
    """What one launch adds to its capsule's manifest."""

    task: str | None = None
    workspace: WorkspaceSource = field(default_factory=WorkspaceSource)
    system_prompt: str | None = None
    context: str | None = None  # the context of the launch's own task
    resume: str | None = None  # the address of a session, whose conversation that task goes on with
    driver: Driver | None = None  # in place of the manifest's
    replies: "ReplySource | None" = None  # the same, for an external agent
    tasks: Sequence[Task] = ()  # in place of `task`; all are run, whatever the lifecycle
    environment: Callable[[RecordedSandbox], CapsuleEnvironment] = CapsuleEnvironment
    conversations: OpenStore = ConversationStore
    approver: Approver | None = None


@asynccontextmanager
async def launch(
    capsule: Capsule, options: LaunchOptions, queue: TaskQueue, notify: Notify, observers: Sequence[Observer] = ()
) -> AsyncIterator[Session]:
    """Gives a session that will work through `queue`, to which it adds its own tasks. It opens no port."""
    lifecycle = capsule.manifest.lifecycle
    check_support(capsule, notify, launching=True)
    tasks = options.tasks or _first_tasks(capsule, options, lifecycle)
    async with AsyncExitStack() as stack:
        if driver := None if capsule.manifest.external_agent else options.driver or open_driver(capsule, notify):
            stack.push_async_callback(driver.close)
        artifacts = await load_artifacts(capsule, notify)
        resumed = _resumed(capsule, options)
        tasks = _in_context(tasks, options, resumed, artifacts, lifecycle)
        store = conversation_store(capsule, options.conversations)
        history = History(store, resumed, notify, threaded=lifecycle.conversation == "threaded")
        first_task_seconds = _first_task_seconds()
        source = replace(options.workspace, inputs=[task.file for task in tasks if task.file])
        agent: SessionAgent
        if driver:
            agent, steps = BuiltinAgent(capsule, driver, artifacts, history, options.system_prompt), POLICY_ONLY
        else:
            from murmur.agent.external.agent import ExternalAgent  # its HTTP server is slow to load
            from murmur.agent.external.launcher import AgentLauncher
            from murmur.agent.gateway.sources import reply_source

            launcher = AgentLauncher(
                capsule, options.replies or reply_source(capsule, notify), artifacts, options.system_prompt
            )
            agent, steps, source = ExternalAgent(launcher, history), launcher.gateway.steps, launcher.workspace(source)
        steps = replace(steps, approver=options.approver)
        sandbox = await stack.enter_async_context(create_sandbox(capsule, source, notify, observers, steps))
        for task in tasks:
            queue.add(task)
        yield Session(sandbox, agent, queue, options.environment(sandbox), first_task_seconds)


def _first_tasks(capsule: Capsule, options: LaunchOptions, lifecycle: Lifecycle) -> list[Task]:
    if options.task is not None:
        return [task_from_argument(options.task)]
    task = task_from_file(options.workspace.folder, None if lifecycle.task_acceptance == "queue" else capsule.folder)
    if not task and lifecycle.task_acceptance == "none":
        raise MurError("E-RUN-007", "there is no task, and this capsule accepts no messages", "pass --task")
    return [task] if task else []


def _resumed(capsule: Capsule, options: LaunchOptions) -> Resumed | None:
    if options.resume is None:
        return None

    from murmur.agent.conversation.resume import find_resumed

    return find_resumed(capsule, options.resume, options.workspace.folder)


def _in_context(
    tasks: Sequence[Task],
    options: LaunchOptions,
    resumed: Resumed | None,
    artifacts: ResolvedArtifacts,
    lifecycle: Lifecycle,
) -> Sequence[Task]:
    """The launch's own tasks, moved to the context that `--context`, `--resume` or a memory hook calls for."""
    context = resumed.key.context_id if resumed else options.context
    if context and not tasks:
        raise MurError("E-RUN-007", "--context and --resume are for a task of your own", "pass --task")
    if not context and not options.tasks and artifacts.has_memory_hook and lifecycle.conversation == "stateless":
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
