"""How the time and memory of `mur trace` grow with a trace's events, and with a workdir's sessions.

python -m tests.benchmarks.traces
"""

import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from murmur.ids import new_id
from murmur.text import compact_json
from murmur.trace import events

MUR = Path(sys.executable).with_name("mur")
TURNS_IN_A_TASK = 5


def session(size):
    """About `size` events. Each turn has a model call, a connection, a tool call and a command."""
    session_id = new_id("ses")

    def under(parent, event):
        ids = {"event_id": new_id("evt"), "parent_id": parent and parent.event_id, "session_id": session_id}
        return replace(event, timestamp=1_800_000_000_000, **ids)

    yield (start := under(None, events.SessionStart(capsule_name="bench", model="m", max_turns=10)))
    tasks = size // (4 * TURNS_IN_A_TASK + 2)
    for _ in range(tasks):
        yield (task := under(start, events.TaskStart(task_id=new_id("tsk"))))
        for number in range(TURNS_IN_A_TASK):
            place = {"turn": number, "task_id": task.task_id}
            hashes = dict.fromkeys(("system_sha", "tools_sha", "response_sha"), "a" * 64)
            hashes["message_shas"] = ("b" * 64,) * (2 * number + 1)
            yield (turn := under(task, events.Inference(**place, **hashes, input_tokens=900, decision="tool_call")))
            yield under(turn, events.Network(**place, decision="denied", host="example.test", reason="not_listed"))
            yield under(turn, events.ToolCall(**place, tool_name="bash", input={"command": "make test"}, status="ok"))
            yield under(turn, events.Shell(**place, binary="/bin/bash", command="make test", duration_ms=9))
        yield under(task, events.TaskEnd(task_id=task.task_id, exit_status="ok", turns=TURNS_IN_A_TASK))
    yield under(start, events.SessionEnd(total_turns=tasks * TURNS_IN_A_TASK, exit_status="ok"))


def record(workdir, size):
    folder = workdir / new_id("ses")
    folder.mkdir()
    with (folder / "trace.jsonl").open("wb") as file:
        file.writelines(compact_json(event.to_json()) + b"\n" for event in session(size))


def measure(workdir, command):
    """Processor seconds, which other work on the machine disturbs least, and peak resident megabytes."""
    arguments = [MUR, "trace", *command.split(), "--workdir", workdir]
    process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, cwd=workdir)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, command
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def table(sessions, size, commands):
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(sessions):
            record(Path(folder), size)
        for command in commands:
            seconds, megabytes = measure(folder, command)
            print(f"{sessions:>6,} x {size:>9,} events  {command:<18} {seconds:6.2f} s {megabytes:5.0f} MB", flush=True)


if __name__ == "__main__":
    table(1, 25, ["show"])
    for size in (100_000, 1_000_000):
        table(1, size, ["show", "steps", "diff @1 @1", "report", "view -o page.html"])
    for sessions in (1_000, 10_000):
        table(sessions, 25, ["list", "report"])
