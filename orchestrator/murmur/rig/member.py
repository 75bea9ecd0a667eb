"""Runs one member of a rig: a capsule, a stub, a URL or a command."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from murmur.a2a.peers import Peer
from murmur.agent.gateway.sources import DriverReplies, ReplySource, reply_source
from murmur.drivers.builtin import open_driver
from murmur.drivers.messages import Driver
from murmur.drivers.script import Script, ScriptDriver
from murmur.errors import MurError, Notice, Notify, io_error
from murmur.ids import new_id
from murmur.manifest import capabilities
from murmur.manifest.capsule import Capsule
from murmur.rig.endpoints import MemberEndpoint, new_token
from murmur.rig.faults import FaultyDriver, FaultyReplies
from murmur.rig.plan import RigPlan
from murmur.rig.program import HostProgram
from murmur.rig.schema import Condition
from murmur.rig.stub_server import StubServer, forward, stub
from murmur.session.launch import LaunchOptions
from murmur.session.standalone import PortOptions, launch_standalone
from murmur.trace.events import Event
from murmur.trace.writer import TRACE_FILE, Observer

SETTLE_SECONDS = 20

Watcher = Callable[[str, Event], None]  # given a member's name, and each event of its trace


@dataclass(frozen=True)
class RunOptions:
    """The settings of one run of a rig that its file does not hold: observers, faults, models and the owner's token."""

    notify: Notify
    watch: Watcher
    given: Mapping[str, Condition] = field(default_factory=dict)
    open_model: Callable[[Capsule, Notify], Driver] = open_driver  # for a capsule that is not scripted
    open_agent_model: Callable[[Capsule, Notify], ReplySource] = reply_source  # the same, for an external agent
    owner_token: str = field(default_factory=new_token, repr=False)
    is_live: bool = True  # whether `open_model` neither records nor replays


class RunningMember:
    """One member of a running rig. It starts as soon as it is made.

    `ready` is done once it accepts calls. `task` ends when the member does, and raises MurError if it failed.
    """

    def __init__(
        self, name: str, plan: RigPlan, options: RunOptions, endpoint: MemberEndpoint, launch_lock: asyncio.Lock
    ) -> None:
        self.name = name
        self.trace: Path | None = None
        self.ready = asyncio.get_running_loop().create_future()
        self._plan, self._options, self._endpoint, self._launch_lock = plan, options, endpoint, launch_lock
        self._member = plan.file.members[name]
        self._condition = options.given.get(name) or Condition()
        self._observers: list[Observer] = [partial(options.watch, name)]
        self._replies = self._condition.stub or self._member.stub
        is_capsule = self._member.manifest and not self._replies
        self.kind = "capsule" if is_capsule else "stub" if self._replies else "url" if self._member.url else "command"
        self.task = asyncio.create_task(self._run_capsule() if is_capsule else self._run_stub_server())
        self.stop: Callable[[], object] = self.task.cancel

    async def _run_capsule(self) -> None:
        endpoint = self._endpoint
        capsule = _with_peers(self._plan.capsules[self.name], endpoint.peers).on_free_ports()
        async with AsyncExitStack() as stack:
            async with self._launch_lock:  # so that an image which several need is built once
                if capsule.manifest.external_agent:
                    launch_options = LaunchOptions(replies=FaultyReplies(self._open_source(capsule), self._condition))
                    observers = self._observers
                else:
                    model = self._substitute(capsule) or self._options.open_model(capsule, self._notify)
                    if isinstance(model, ScriptDriver) or not self._options.is_live:
                        capsule = _with_one_model(capsule)
                    driver = FaultyDriver(model, self._condition)
                    launch_options, observers = LaunchOptions(driver=driver), [driver, *self._observers]
                port = PortOptions(listening=endpoint.port, tokens=endpoint.tokens)
                launch = launch_standalone(capsule, launch_options, port, self._notify, observers)
                launched = await stack.enter_async_context(launch)
            self.trace = launched.session.sandbox.layout.folder / TRACE_FILE
            self.stop = partial(self._stop_once_started, launched.session.stop)
            outcome = await launched.run(self._mark_ready)
        if outcome.error:
            raise outcome.error

    def _stop_once_started(self, stop: Callable[[], object]) -> None:
        """Calls `stop` when the member is ready, or after SETTLE_SECONDS.

        An engine that is starting many sandboxes is slow, and might finish starting this one after we had removed it.
        """
        deadline = asyncio.get_running_loop().call_later(SETTLE_SECONDS, stop)
        self.ready.add_done_callback(lambda _: stop())
        self.task.add_done_callback(lambda _: deadline.cancel())

    def _open_source(self, capsule: Capsule) -> ReplySource:
        script = self._substitute(capsule)
        return DriverReplies(script) if script else self._options.open_agent_model(capsule, self._notify)

    def _substitute(self, capsule: Capsule) -> Driver | None:
        """The script that stands for the member's model, if there is one."""
        if script := self._plan.script(self._condition) or self._plan.script(self._member):
            return ScriptDriver(script, "scripted")
        if self._condition.fault == "failing":  # it is never asked, so it needs no key
            return ScriptDriver(Script(replies=[]), "none")
        is_scripted = capsule.manifest.inference and capsule.manifest.inference.is_scripted
        return open_driver(capsule, self._notify) if is_scripted else None

    async def _run_stub_server(self) -> None:
        plan, folder = self._plan, self._plan.workdir / new_id("ses")
        respond = forward(plan.remote(self.name)) if self.kind == "url" else stub(self._replies or ())
        try:
            folder.mkdir(parents=True)
        except OSError as error:
            raise io_error(error, f"create {folder}") from None
        async with AsyncExitStack() as stack:
            if self.kind == "command" and (command := self._member.command):
                self._notify(Notice("warning", f"`{command}` runs on this machine, unconfined"))
                program = HostProgram(command, plan.folder, plan.variables, self._endpoint.peers)
                await stack.enter_async_context(program.running(folder / "command.log", self._notify))
                respond = forward(program.peer)
            self.trace = folder / TRACE_FILE
            server = StubServer(self.name, self.kind, respond, self._condition)
            await server.serve(self._endpoint, folder, self._observers, self._mark_ready)

    def failure(self, event: str) -> MurError | None:
        """Returns the MurError that ended the member, with its name and `event` in front, or None if it was stopped.

        Any other exception is a bug, and is raised.
        """
        try:
            if not self.task.cancelled():
                self.task.result()
        except MurError as error:
            return MurError(error.code, f"{self.name} {event}: {error.message}", error.hint)
        return None

    def _mark_ready(self) -> None:
        self.ready.set_result(None)

    def _notify(self, notice: Notice) -> None:
        self._options.notify(replace(notice, message=f"{self.name}: {notice.message}"))


def _with_peers(capsule: Capsule, peers: Mapping[str, Peer]) -> Capsule:
    """Adds the rig's peers to a capsule's manifest, so that their tokens are masked like any other secret."""
    written = {name: capabilities.Peer(url=peer.url, token=peer.token) for name, peer in peers.items()}
    return capsule.amended("capabilities", "network", peers=written)


def _with_one_model(capsule: Capsule) -> Capsule:
    """Removes `compaction.model`. A session opens that model by itself, so it would need a key and not be recorded."""
    if not (inference := capsule.manifest.inference):
        return capsule
    return capsule.amended("inference", compaction=inference.compaction.model_copy(update={"model": None}))
