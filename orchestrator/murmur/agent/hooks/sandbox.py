"""A user's hook: a program in a sandbox of its own, run once for each event, with JSON on stdin and stdout."""

from dataclasses import replace

from murmur.agent.hooks.contract import Action, HookError, HookEvent
from murmur.agent.hooks.json_format import decode_action, encode_event
from murmur.agent.hooks.mounts import hook_filesystem
from murmur.agent.tools.executables import MAX_OUTPUT_BYTES, Executable, artifact_program, artifact_variables, unpack
from murmur.artifacts.resolve import Resolved
from murmur.engines.contract import Engine
from murmur.errors import MurError
from murmur.network.hosts import join_authority
from murmur.sandbox.core import SandboxCore
from murmur.sandbox.logs import ProgramLog
from murmur.sandbox.recorded import RecordedSandbox
from murmur.text import stderr_tail
from murmur.threads import in_thread
from murmur.trace import events


class SandboxedHook:
    """A hook that is a program. It has a sandbox of its own, under its own policy, beside that of the session.

    That sandbox is never started a second time: by then the agent could have moved what it mounts.
    """

    def __init__(self, beside: RecordedSandbox, artifact: Resolved, engine: Engine, log: ProgramLog) -> None:
        self._artifact = artifact
        self._log = log
        capsule = beside.capsule.with_only_network(artifact.entry.network_allow)
        capsule = capsule.amended("capabilities", shell=None)  # so it gets none of the host's variables
        name = f"{beside.plan.name}-hook{artifact.key[-1]}"
        plan = replace(beside.plan, name=name, capsule=capsule, engine=engine, notify=lambda _: None)
        self.sandbox = SandboxCore(plan, hook_filesystem(beside, artifact), self._log_connection)

    async def start(self) -> None:
        """Starts the hook's sandbox, and unpacks its program there. Close that sandbox even if this fails."""
        sandbox, artifact = self.sandbox, self._artifact
        await sandbox.start()
        await unpack(artifact, sandbox)
        deadline = artifact.entry.hook_deadline(sandbox.capsule.manifest.capabilities.limits)
        variables = sandbox.environment | artifact_variables(artifact)
        self._program = Executable(sandbox, artifact_program(artifact), variables, deadline)

    async def handle(self, event: HookEvent) -> Action | None:
        try:
            finished = await self._program.run(await in_thread(lambda: encode_event(event)))
        except MurError as error:
            raise HookError(error.message) from None
        finally:
            self.sandbox.batcher.flush()
        self._log.write(finished.stderr)
        if finished.timed_out:
            raise HookError(f"it was stopped at its deadline of {self._program.deadline} s", "timeout")
        if finished.overflowed:
            raise HookError(f"it wrote over {MAX_OUTPUT_BYTES >> 20} MiB")
        if finished.code:
            raise HookError(f"it ended with exit code {finished.code}{stderr_tail(finished.stderr)}")
        return decode_action(finished.stdout)

    def _log_connection(self, event: events.Network) -> None:
        """Writes a connection to the hook's log.

        It is kept out of the trace, whose denials become advice on what to allow the agent.
        """
        place = join_authority(event.host, event.port)
        self._log.write(f"[murmur] network: {event.decision} {place} ({event.rule or event.reason}), {event.count}x")
