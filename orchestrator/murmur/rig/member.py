"""One member while its rig runs, whatever its kind."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from murmur.a2a.peers import Peer
from murmur.drivers.builtin import open_driver
from murmur.drivers.messages import Driver
from murmur.drivers.script import Script, ScriptDriver
from murmur.errors import MurError, Notice, Notify, io_error
from murmur.ids import new_id
from murmur.manifest import capabilities
from murmur.manifest.capsule import Capsule
from murmur.rig.endpoints import MemberEndpoint, new_token
from murmur.rig.faults import FaultyDriver
from murmur.rig.plan import RigPlan
from murmur.rig.program import HostProgram
from murmur.rig.schema import Condition
from murmur.rig.stub_server import StubServer, forward, stub
from murmur.session.launch import LaunchOptions
from murmur.session.standalone import PortOptions, launch_standalone
from murmur.trace.events import Event
from murmur.trace.writer import TRACE_FILE

SETTLE_SECONDS = 20

Watcher = Callable[[str, Event], None]  # given a member's name, and each event of its trace


@dataclass(frozen=True)
class RunOptions:
    """What one run of a rig adds to its plan."""

    notify: Notify
    watch: Watcher
    given: Mapping[str, Condition] = field(default_factory=dict)
    open_model: Callable[[Capsule, Notify], Driver] = open_driver  # for a capsule that is not scripted
    owner_token: str = field(default_factory=new_token, repr=False)
    is_live: bool = True  # whether `open_model` neither records nor replays


class RunningMember:
    """It starts when it is made. `life` ends with it, and raises MurError if it failed."""

    def __init__(
        self, name: str, plan: RigPlan, staging: RunOptions, wires: MemberEndpoint, launching: asyncio.Lock
    ) -> None:
        self.name = name
        self.trace: Path | None = None
        self.ready = asyncio.get_running_loop().create_future()
        self._plan, self._staging, self._wires, self._launching = plan, staging, wires, launching
        self._member = plan.file.members[name]
        self._condition = staging.given.get(name) or Condition()
        self._observers = [partial(staging.watch, name)]
        self._replies = self._condition.stub or self._member.stub
        is_capsule = self._member.manifest and not self._replies
        self.kind = "capsule" if is_capsule else "stub" if self._replies else "url" if self._member.url else "command"
        self.life = asyncio.create_task(self._run_capsule() if is_capsule else self._run_front())
        self.stop: Callable[[], object] = self.life.cancel

    async def _run_capsule(self) -> None:
        wires = self._wires
        capsule = _with_peers(self._plan.capsules[self.name], wires.peers)
        async with AsyncExitStack() as held:
            async with self._launching:  # so that an image which several need is built once
                model = self._open_driver(capsule)
                if isinstance(model, ScriptDriver) or not self._staging.is_live:
                    capsule = _with_one_model(capsule)
                driver = FaultyDriver(model, self._condition)
                options, port = LaunchOptions(driver=driver), PortOptions(listening=wires.port, tokens=wires.tokens)
                launching = launch_standalone(capsule, options, port, self._notify, [driver, *self._observers])
                launched = await held.enter_async_context(launching)
            self.trace = launched.session.sandbox.layout.folder / TRACE_FILE
            self.stop = partial(self._once_started, launched.session.stop)
            outcome = await launched.run(self._become_ready)
        if outcome.error:
            raise outcome.error

    def _once_started(self, stop: Callable[[], object]) -> None:
        """An engine that is starting many sandboxes is slow, and might finish this one after we had removed it."""
        deadline = asyncio.get_running_loop().call_later(SETTLE_SECONDS, stop)
        self.ready.add_done_callback(lambda _: stop())
        self.life.add_done_callback(lambda _: deadline.cancel())

    def _open_driver(self, capsule: Capsule) -> Driver:
        if script := self._plan.script(self._condition) or self._plan.script(self._member):
            return ScriptDriver(script, "scripted")
        if self._condition.fault == "failing":  # it is never asked, so it needs no key
            return ScriptDriver(Script(replies=[]), "none")
        is_scripted = capsule.manifest.inference and capsule.manifest.inference.is_scripted
        return (open_driver if is_scripted else self._staging.open_model)(capsule, self._notify)

    async def _run_front(self) -> None:
        plan, folder = self._plan, self._plan.workdir / new_id("ses")
        respond = forward(plan.remote(self.name)) if self.kind == "url" else stub(self._replies or ())
        try:
            folder.mkdir(parents=True)
        except OSError as error:
            raise io_error(error, f"create {folder}") from None
        async with AsyncExitStack() as held:
            if self.kind == "command" and (command := self._member.command):
                self._notify(Notice("warning", f"`{command}` runs on this machine, unconfined"))
                program = HostProgram(command, plan.folder, plan.variables, self._wires.peers)
                await held.enter_async_context(program.running(folder / "command.log", self._notify))
                respond = forward(program.peer)
            self.trace = folder / TRACE_FILE
            front = StubServer(self.name, self.kind, respond, self._condition)
            await front.serve(self._wires, folder, self._observers, self._become_ready)

    def failure(self, doing: str) -> MurError | None:
        """Why it ended, unless it was told to. Any other exception is our own fault, and is raised."""
        try:
            if not self.life.cancelled():
                self.life.result()
        except MurError as error:
            return MurError(error.code, f"{self.name} {doing}: {error.message}", error.hint)
        return None

    def _become_ready(self) -> None:
        self.ready.set_result(None)

    def _notify(self, notice: Notice) -> None:
        self._staging.notify(replace(notice, message=f"{self.name}: {notice.message}"))


def _with_peers(capsule: Capsule, peers: Mapping[str, Peer]) -> Capsule:
    """They go into the manifest, so that their tokens are secrets like any other."""
    written = {name: capabilities.Peer(url=peer.url, token=peer.token) for name, peer in peers.items()}
    return capsule.amended("capabilities", "network", peers=written)


def _with_one_model(capsule: Capsule) -> Capsule:
    """A session opens `compaction.model` by itself, so that would need a key and be in no recording."""
    if not (inference := capsule.manifest.inference):
        return capsule
    return capsule.amended("inference", compaction=inference.compaction.model_copy(update={"model": None}))
