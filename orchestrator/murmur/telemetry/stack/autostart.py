"""Starts the stack for a run that needs it, without making the run wait."""

import os
import subprocess
import sys
from pathlib import Path

from murmur.errors import MurError, Notice, Notify
from murmur.telemetry.endpoints import Endpoint
from murmur.telemetry.stack.plan import StackPlan, plan_stack
from murmur.telemetry.stack.probes import PROBE_SECONDS, is_listening, is_ready
from murmur.telemetry.stack.state import StackState


def autostart_for(endpoint: Endpoint, notify: Notify) -> "Autostart | None":
    """None unless the endpoint is the stack's own port, and the stack may start by itself."""
    is_loopback = endpoint.host in ("localhost", "127.0.0.1", "0.0.0.0")  # those that lead to the stack's address
    if os.environ.get("CI") or not is_loopback or not endpoint.url.startswith("http:"):
        return None
    try:
        plan = plan_stack(notify)
    except MurError as error:
        notify(Notice("warning", f"the stack will not start by itself: {error.message}", error.hint))
        return None
    return Autostart(plan, endpoint) if plan.autostart and endpoint.port == plan.otlp_port else None


class Autostart:
    def __init__(self, plan: StackPlan, endpoint: Endpoint) -> None:
        self._plan = plan
        self._endpoint = endpoint
        self._state = StackState(plan.name)
        self._starter: subprocess.Popen[bytes] | None = None

    def is_needed(self) -> bool:
        """During a start the port is open before Tempo can take anything."""
        return not self._is_listening() or (self._state.is_locked() and not self._has_tempo())

    def is_ready(self) -> bool:
        return self._is_listening() and (self._has_tempo() or self._has_failed())

    def begin(self) -> Notice:
        """Returns what to tell the user, who may have been gone when the last start failed."""
        earlier = self._state.failure()
        self._starter = self._spawn()
        message = f"starting Tempo and Grafana in the background; spans will be at {self._plan.grafana.url}"
        if earlier:
            return Notice("note", message, f"last time, {earlier.message}; {earlier.hint or 'see `mur observe up`'}")
        return Notice("note", message, "`mur observe status` shows how far it is, and `mur observe down` stops it")

    def failure(self) -> MurError | None:
        if not self._has_failed():
            return None
        return self._state.failure() or MurError("E-OBS-003", "the stack did not start", f"see {self._state.log}")

    def hand_over(self, trace: Path) -> None:
        """Leaves a finished session for the next start that succeeds."""
        self._state.add_waiting(trace)
        if not self._has_failed():
            self._spawn()  # the first starter may already have looked for waiting sessions

    def _is_listening(self) -> bool:
        return is_listening(self._endpoint.host, self._endpoint.port)

    def _has_tempo(self) -> bool:
        return is_ready(self._plan.tempo, PROBE_SECONDS)  # briefly: the run's exit may be waiting for the answer

    def _has_failed(self) -> bool:
        return bool(self._starter and self._starter.poll())

    def _spawn(self) -> subprocess.Popen[bytes]:
        self._state.create()
        with self._state.log.open("ab") as log:
            # Not in the current folder: a capsule may have left a module there.
            return subprocess.Popen(
                [sys.executable, "-P", "-m", "murmur.telemetry.stack.starter"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env=os.environ,  # with the switch by which `mur` disables pydantic's plugins
                start_new_session=True,
            )
