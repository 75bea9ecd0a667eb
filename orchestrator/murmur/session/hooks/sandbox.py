"""A user's hook: a program in a sandbox of its own, run once for each event."""

from dataclasses import replace

from murmur.artifacts.resolve import Resolved
from murmur.engines.contract import Engine
from murmur.engines.sandbox import Sandbox
from murmur.errors import MurError
from murmur.hooks.contract import Action, HookError, HookEvent
from murmur.hooks.wire import decode_action, encode_event
from murmur.network import trust
from murmur.network.gate import Gate
from murmur.network.hosts import join_authority
from murmur.network.ledger import Ledger
from murmur.network.policy import Policy
from murmur.session.environment import command_environment, user_name
from murmur.session.hooks.mounts import hook_mounts
from murmur.session.logs import ProgramLog
from murmur.session.session import Session
from murmur.session.spec import runtime_settings, sandbox_spec
from murmur.session.tools.executables import (
    MAX_OUTPUT_BYTES,
    Executable,
    artifact_program,
    artifact_variables,
    last_words,
    unpack,
)
from murmur.threads import in_thread
from murmur.trace import events


class SandboxedHook:
    """Its sandbox is never started a second time: by then the agent could have moved what it mounts."""

    def __init__(self, session: Session, artifact: Resolved, engine: Engine, log: ProgramLog) -> None:
        self._session = session
        self._artifact = artifact
        self._engine = engine
        self._log = log
        self._sandbox = Sandbox(engine)
        session.sandboxes.append(self._sandbox)
        self._ledger = Ledger(lambda: self._log_connection)
        policy = Policy.parse(artifact.entry.network_allow, session.capsule.manifest.sandbox.hosts)
        self._gate = Gate(policy, self._ledger, self._sandbox.dial)

    async def start(self, *, in_a_copy: bool) -> None:
        """Call `stop` whether or not this succeeds."""
        session, artifact, loopback = self._session, self._artifact, self._gate.loopback
        capsule, layout = session.capsule.amended("capabilities", shell=None), session.layout  # no host variables
        mounts, cwd = hook_mounts(session, artifact, in_a_copy=in_a_copy)
        has_bundle = artifact.entry.network_allow and self._engine.shares_disk  # it is too big for a Pod's spec
        bundle = trust.host_bundle(lambda _: None) if has_bundle else None
        spec = sandbox_spec(capsule, layout, self._engine, session.spec.image, mounts, loopback, bundle)
        spec = replace(spec, session_id=f"{layout.session_id}-hook{artifact.key[-1]}")
        settings = runtime_settings(capsule, layout, loopback, spec)._replace(cwd=str(cwd))
        await self._sandbox.start(spec, settings, self._gate)
        ours = loopback.variables | {"HOME": "/tmp", "USER": user_name(self._engine.user[0])}
        ours |= dict.fromkeys(trust.VARIABLES if bundle else (), trust.BUNDLE_PATH)
        variables = command_environment(capsule, self._sandbox.environment, ours, session.secrets)
        await unpack(artifact, self._sandbox, variables)
        deadline = artifact.entry.hook_deadline(capsule.manifest.capabilities.limits)
        variables |= artifact_variables(artifact)
        self._program = Executable(self._sandbox, artifact_program(artifact), variables, deadline)

    async def handle(self, event: HookEvent) -> Action | None:
        try:
            finished = await self._program.run([await in_thread(lambda: encode_event(event))])
        except MurError as error:
            raise HookError(error.message) from None
        finally:
            self._ledger.flush()
        self._log.write(finished.stderr)
        if finished.timed_out:
            raise HookError(f"it was stopped at its deadline of {self._program.deadline} s", "timeout")
        if finished.overflowed:
            raise HookError(f"it wrote over {MAX_OUTPUT_BYTES >> 20} MiB")
        if finished.code:
            raise HookError(f"it ended with exit code {finished.code}{last_words(finished.stderr)}")
        return decode_action(finished.stdout)

    async def stop(self) -> None:
        try:
            self._sandbox.disconnect()
            await self._gate.close()
            self._ledger.flush()
        finally:
            await self._sandbox.stop()

    def _log_connection(self, event: events.Network) -> None:
        """Not in the trace, whose denials become advice on what to allow the agent."""
        place = join_authority(event.host, event.port)
        self._log.write(f"[murmur] network: {event.decision} {place} ({event.rule or event.reason}), {event.count}x")
