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
    """An `Autostart` for this endpoint, or None if the endpoint is not the stack's or autostart is off."""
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
    """Starts Tempo and Grafana in a detached process, for a run that has spans to send and finds them down."""

    def __init__(self, plan: StackPlan, endpoint: Endpoint) -> None:
        self._plan = plan
        self._endpoint = endpoint
        self._state = StackState(plan.name)
        self._starter: subprocess.Popen[bytes] | None = None

    def is_needed(self) -> bool:
        """Whether the stack is down or still starting. During a start, the port opens before Tempo accepts spans."""
        return not self._is_listening() or (self._state.is_locked() and not self._is_tempo_ready())

    def is_ready(self) -> bool:
        """Whether spans can be sent: Tempo is ready, or our start failed and something else listens on the port."""
        return self._is_listening() and (self._is_tempo_ready() or self._has_failed())

    def begin(self) -> Notice:
        """Launches the starter, and returns a notice for the user. It includes the last start's failure, if any."""
        earlier = self._state.failure()
        self._starter = self._spawn()
        message = f"starting Tempo and Grafana in the background; spans will be at {self._plan.grafana.url}"
        if earlier:
            return Notice("note", message, f"last time, {earlier.message}; {earlier.hint or 'see `mur observe up`'}")
        return Notice("note", message, "`mur observe status` shows how far it is, and `mur observe down` stops it")

    def failure(self) -> MurError | None:
        """Why the start failed, or None if it has not."""
        if not self._has_failed():
            return None
        return self._state.failure() or MurError("E-OBS-003", "the stack did not start", f"see {self._state.log}")

    def queue_trace(self, trace: Path) -> None:
        """Queues a finished session's trace, to be sent by the next start that succeeds."""
        self._state.add_waiting(trace)
        if not self._has_failed():
            self._spawn()  # the first starter may already have looked for waiting sessions

    def _is_listening(self) -> bool:
        return is_listening(self._endpoint.host, self._endpoint.port)

    def _is_tempo_ready(self) -> bool:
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
