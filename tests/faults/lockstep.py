"""Injects a fault into `mur` at a chosen step of its progress, whatever the machine's speed or load."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

# Each lasts from the first step that matches, until the next begins.
PHASES = {
    "launch": "",
    "creation": "trace session_start",
    "set-up": "trace setup",
    "turns": "trace task_start",
    "connection": r"socket\.connect \('127\.0\.0\.1'",
    "storing": r"os\.mkdir .*/conversations/",
    "shutdown": "trace task_end",
}


class Step(NamedTuple):
    phase: str
    text: str
    time: float


class Moment(NamedTuple):
    """When to inject a fault: `delay` seconds after a step of a phase, or just before that step with no delay."""

    phase: str
    step: int = 0
    delay: float = 0


class Written(NamedTuple):
    session_id: str
    kind: str
    event_id: str


@dataclass
class Run:
    """One run of `mur`: its steps, the events that it wrote, and its outcome."""

    moment: Moment | None
    pid: int | None = None
    status: int | None = None
    steps: list[Step] = field(default_factory=list, repr=False)
    written: list[Written] = field(default_factory=list, repr=False)
    fault_step: Step | None = None  # the last step that was named before the fault
    stdout: str = field(default="", repr=False)
    stderr: str = ""

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)

    def moments(self, phase):
        """For each step of the phase: the moment just before it, and how long it took."""
        spans = zip(self.steps, [*self.steps[1:], self.steps[-1]], strict=True)
        seconds = [after.time - step.time for step, after in spans if step.phase == phase]
        return [(Moment(phase, index), each) for index, each in enumerate(seconds)]

    def draw(self, phase, rng):
        """Either just before any step of the phase, or at any time in it."""
        moments = self.moments(phase)
        if rng.random() < 0.5:
            return rng.choice(moments)[0]
        ((moment, seconds),) = rng.choices(moments, [seconds for _, seconds in moments])
        return moment._replace(delay=rng.random() * seconds)

    def before(self, pattern):
        """The moment before each step that matches."""
        moments = [moment for phase in PHASES for moment, _ in self.moments(phase)]
        return [moment for moment, step in zip(moments, self.steps, strict=True) if re.match(pattern, step.text)]


class Lockstep:
    """Runs `mur` one step at a time, through `stepper.py`."""

    def __init__(self, project):
        self._project = project
        self._outputs = [project.folder.with_name(name) for name in ("stdout", "stderr")]
        self._imports = []
        command = [sys.executable, "-P", Path(__file__).with_name("stepper.py")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._server = subprocess.Popen(command, env=project.env, cwd="/", text=True, **pipes)

    def mur(self, *arguments, moment=None, fault=Run.kill, prelude=""):
        """Runs `mur` to its end, and calls `fault` with the run at `moment`. `prelude` is Python to run first."""
        run, project = Run(moment), self._project
        request = {"arguments": arguments, "env": project.env, "folder": project.folder, "outputs": self._outputs}
        self._send(json.dumps(request | {"prelude": prelude, "imports": self._imports}, default=str))
        self._imports = []
        trigger = _FaultTrigger(run, fault)
        while run.status is None:
            match json.loads(self._server.stdout.readline()):
                case "pid", pid:
                    run.pid = pid
                case "import", name:
                    self._imports.append(name)
                case "written", *event:
                    run.written.append(Written(*event))
                case "step", text:
                    trigger.reach(Step(_phase(run, text), text, time.monotonic()))
                    self._send("")
                case "status", status:
                    run.status = status
        trigger.close()
        run.stdout, run.stderr = (path.read_text() for path in self._outputs)
        assert "Traceback (most recent call last)" not in run.stderr, f"{run.fault_step}\n{run.stderr}"
        return run

    def leaked_processes(self):
        """The live processes that its runs have left behind, by pid."""
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                state, parent = (process / "stat").read_bytes().rpartition(b")")[2].split()[:2]
                if int(parent) == self._server.pid and state != b"Z":
                    found[int(process.name)] = (process / "cmdline").read_bytes()[:100]
        return found

    def close(self):
        with self._server:
            for pid in self.leaked_processes():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self._server.kill()

    def _send(self, line):
        print(line, file=self._server.stdin, flush=True)


class _FaultTrigger:
    """Injects a run's fault when its moment comes, once."""

    def __init__(self, run, fault):
        self._run, self._fault = run, fault
        self._lock = threading.Lock()
        self._timer = None

    def reach(self, step):
        run, moment, order = self._run, self._run.moment, list(PHASES)
        is_last_chance = moment and (order.index(step.phase) > order.index(moment.phase) or step.text == "exit")
        if is_last_chance:
            self._inject()
        run.steps.append(step)
        if moment and (step.phase, sum(each.phase == step.phase for each in run.steps) - 1) == moment[:2]:
            if moment.delay:
                self._timer = threading.Timer(moment.delay, self._inject)
                self._timer.start()
            else:
                self._inject()

    def close(self):
        if self._timer:
            self._timer.cancel()
            self._timer.join()

    def _inject(self):
        with self._lock:
            if not self._run.fault_step:
                self._run.fault_step = self._run.steps[-1]
                self._fault(self._run)


def _phase(run, text):
    names = list(PHASES)
    present = run.steps[-1].phase if run.steps else names[0]
    return next((name for name in names[names.index(present) + 1 :] if re.match(PHASES[name], text)), present)
