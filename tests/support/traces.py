"""Traces built event by event, for figures and faults that no real session gives on demand."""

import hashlib
import json
import textwrap


def sha(text):
    return hashlib.sha256(text.encode()).hexdigest()


def padded(prefix):
    return prefix.ljust(64, "0")


def block(text):
    return textwrap.dedent(text).lstrip("\n")


def section(output, name):
    """The lines under one of `show`'s headings."""
    (found,) = [part for part in output.split("\n\n") if part.startswith(f"── {name} ─")]
    return found.splitlines()[1:]


class Written:
    """A session, built an event at a time. Each event goes under the parent that `mur run` would give it."""

    def __init__(self, number=1, *, session_id=None, **start):
        self.id = session_id or f"ses_{number:032x}"
        self.events = []
        self._task = self._turn = None
        start = {"capsule_name": "my-agent", "capsule_version": "0.1.0", "model": "m", "max_turns": 10} | start
        self._start = self._append("session_start", None, start)

    def task(self, task_id="tsk_1"):
        self._task, self._turn = self._append("task_start", self._start, {"task_id": task_id}), None
        return self

    def turn(self, number, decision="tool_call", **fields):
        if not self._task:
            self.task()
        usual = {"turn": number, "task_id": self._task["task_id"], "input_tokens": 100, "output_tokens": 10}
        usual |= {"decision": decision, "tool_name": "bash" if decision == "tool_call" else None}
        self._turn = self._append("inference", self._task, usual | fields)
        return self

    def add(self, event_type, **fields):
        """Under the present turn, or else the present task, or else the session."""
        parent = self._turn or self._task or self._start
        self._append(event_type, parent, {key: parent[key] for key in ("turn", "task_id") if key in parent} | fields)
        return self

    def call(self, command="ls", ms=10, status="ok", **fields):
        return self.add(
            "tool_call", tool_name="bash", input={"command": command}, duration_ms=ms, status=status, **fields
        )

    def shell(self, command="ls", ms=10, code=0):
        return self.add("shell", binary="/bin/bash", command=command, exit_code=code, duration_ms=ms)

    def denial(self, host="evil.test", **fields):
        return self.add("network", decision="denied", host=host, **{"port": 443, "reason": "not_listed"} | fields)

    def end_task(self, **fields):
        self._append("task_end", self._task, {"task_id": self._task["task_id"], "exit_status": "ok"} | fields)
        self._task = self._turn = None
        return self

    def end(self, status="ok", ms=1000, **totals):
        turns, calls, commands = (
            [event for event in self.events if event["event_type"] == kind]
            for kind in ("inference", "tool_call", "shell")
        )
        sums = {"turns": len(turns), "tool_calls": len(calls), "shell_calls": len(commands)}
        sums |= {key: sum(turn[key] for turn in turns) for key in ("input_tokens", "output_tokens")}
        fields = {f"total_{key}": value for key, value in (sums | totals).items()}
        self._append("session_end", self._start, fields | {"duration_ms": ms, "exit_status": status})
        return self

    def without(self, *keys):
        self.events = [{key: value for key, value in event.items() if key not in keys} for event in self.events]
        return self

    @property
    def data(self):
        lines = (json.dumps(event, separators=(",", ":"), ensure_ascii=False) + "\n" for event in self.events)
        return "".join(lines).encode(errors="backslashreplace")

    def save(self, project, folder="workdir", bodies=()):
        for body in bodies:
            project.write(f"{folder}/{self.id}/blobs/{sha(body)}", body)
        return project.write(f"{folder}/{self.id}/trace.jsonl", self.data)

    def _append(self, event_type, parent, fields):
        count = len(self.events)
        event = {"event_type": event_type, "event_id": f"evt_{count}", "parent_id": parent and parent["event_id"]}
        self.events.append(event | {"session_id": self.id, "timestamp": 1_800_000_000_000 + 100 * count} | fields)
        return self.events[-1]


def printed(project, *arguments):
    done = project.mur("trace", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def refused(project, *arguments, code):
    done = project.mur("trace", *arguments)
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    assert done.stderr.startswith(f"error[{code}]: "), done.stderr
    return done.stderr
