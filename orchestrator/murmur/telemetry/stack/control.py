"""Brings the stack up and down, one process at a time. These calls block."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Literal

from murmur.engines.docker.daemon import Daemon
from murmur.engines.docker.errors import DOCKER_ERRORS, explain
from murmur.errors import MurError, Notice, Notify
from murmur.progress import working
from murmur.telemetry.recorded import finished_spans
from murmur.telemetry.stack.containers import StackContainers
from murmur.telemetry.stack.plan import Container, StackPlan
from murmur.telemetry.stack.probes import is_ready
from murmur.telemetry.stack.state import StackState

READY_SECONDS = 180  # Grafana's first start builds its database

Condition = Literal["ready", "starting", "stopped"]


@dataclass(frozen=True)
class Status:
    """What `mur observe status` shows: each container's condition, the unsent sessions, and the last failure."""

    conditions: tuple[tuple[Container, Condition], ...]
    waiting: int
    failure: MurError | None


def bring_up(plan: StackPlan, notify: Notify) -> None:
    """Starts the stack, and returns once it is ready.

    Tempo starts first and is sent the waiting sessions, so that a failure of Grafana loses no spans.
    """
    state = StackState(plan.name)
    with state.locked(notify):
        try:
            with _docker(plan, notify) as containers:
                _start(containers, plan.tempo, notify)
                _send_waiting(plan, state, notify)
                _start(containers, plan.grafana, notify)
        except MurError as error:
            state.set_failure(error)
            raise
        state.set_failure(None)


def take_down(plan: StackPlan, notify: Notify, *, with_data: bool) -> None:
    """Removes the stack's containers and network, and with `with_data` its volumes too."""
    state = StackState(plan.name)
    with state.locked(notify), _docker(plan, notify) as containers:
        for container in reversed(plan.containers):
            containers.remove(container)
            if with_data:
                containers.remove_volumes(container)
        containers.remove_network()
        state.set_failure(None)


def status(plan: StackPlan, notify: Notify) -> Status:
    """Asks Docker and the containers how the stack is doing."""
    state = StackState(plan.name)
    with _docker(plan, notify) as containers:

        def condition(container: Container) -> Condition:
            if containers.is_running(container):
                return "ready" if is_ready(container) else "starting"
            return "starting" if state.is_locked() else "stopped"

        return Status(tuple((each, condition(each)) for each in plan.containers), len(state.waiting()), state.failure())


@contextmanager
def _docker(plan: StackPlan, notify: Notify) -> Iterator[StackContainers]:
    daemon = Daemon.connect()
    try:
        with closing(daemon):
            yield StackContainers(daemon, plan, notify)
    except DOCKER_ERRORS as error:
        raise MurError("E-OBS-003", f"Docker could not do that for the stack: {explain(error)}") from None


def _start(containers: StackContainers, container: Container, notify: Notify) -> None:
    containers.start(container)
    deadline = time.monotonic() + READY_SECONDS
    with working(notify, f"waiting until {container.name} is ready"):
        while not is_ready(container):
            if not (running := containers.is_running(container)) or time.monotonic() > deadline:
                problem = f"is not ready after {READY_SECONDS} s" if running else "stopped before it was ready"
                hint = f"`docker logs {container.name}` has the rest"
                raise MurError("E-OBS-003", f"{container.name} {problem}{containers.log_tail(container)}", hint)
            time.sleep(0.2)


def _send_waiting(plan: StackPlan, state: StackState, notify: Notify) -> None:
    for link in state.waiting():
        from murmur.telemetry.otlp import Sender  # slow to load, and usually nothing waits

        try:
            Sender(plan.collector).send(finished_spans(link.readlink()))
            notify(Notice("note", f"sent {link.name}, which was waiting"))
        except MurError as error:
            notify(Notice("warning", f"{link.name} was not sent: {error.message}", error.hint))
            if error.code == "E-OBS-001":  # Tempo's fault rather than the trace's, so it may work next time
                return
        link.unlink()
