"""How processor time grows with each kind of input that has a limit. It needs Linux and an engine.

python -m tests.benchmarks.scaling
"""

import asyncio
import gc
import os
import tempfile
import time
from pathlib import Path

from murmur.artifacts.archive import read_archive
from murmur.artifacts.lock import read_lock
from murmur.drivers.script import read_script
from murmur.manifest.capsule import load_capsule
from murmur.manifest.variables import read_variables
from murmur.network.batcher import NetworkEventBatcher
from murmur.network.gate import Gate
from murmur.network.policy import Policy
from murmur.rig.plan import load_rig
from murmur.rig.recording import read_recording
from murmur.session.first_task import task_from_argument
from murmur.trace.summary import summarize
from murmur_sandbox.protocol import Frame, FrameDecoder, Kind
from tests.a2a.capsules import SLEEPS, Running
from tests.artifacts.samples import tool
from tests.fuzz.gate import ANSWER, Client, through_the_gate
from tests.support.project import Project
from tests.support.traces import Written

RUNS = 3
HEAD = "name: a\nversion: 1\n"
RECORDING = "format: 1\nsummaries:\n  a:\n"


def lines(form, count):
    return "".join(form.replace("#", str(number)) + "\n" for number in range(count))


def in_packets(data):
    return [data[start : start + 1500] for start in range(0, len(data), 1500)]


def ignore(_):
    pass


def timed(work, *arguments, clock=time.process_time):
    """The least of several runs, since other work on the machine only ever adds."""

    def once():
        gc.collect()
        began = clock()
        work(*arguments)
        return clock() - began

    return min(once() for _ in range(RUNS))


def file(name, content, read):
    return lambda project, size: timed(read, project.write(f"{size}/{name}", content(size)))


def manifest(content):
    return file("murmur.yaml", lambda size: HEAD + content(size), lambda path: load_capsule(path, ignore))


def script(content):
    return file("script.yaml", content, lambda path: read_script(path, ignore))


def archive(files):
    return file("a.mur.zip", lambda size: tool(files=files(size)), lambda path: read_archive(path).package)


def frames(sent):
    def decode(packets):
        decoder = FrameDecoder()
        assert [frame for packet in packets for frame in decoder.feed(packet)]

    return lambda _, size: timed(decode, in_packets(b"".join(frame.encode() for frame in sent(size))))


def request_head(_, size):
    def send(packets):
        assert through_the_gate(packets).answer == ANSWER

    return timed(send, in_packets(b"GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\nA: %s\r\n\r\n" % (b"a" * size)))


def connections(_, count):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(ANSWER)
        writer.close()

    async def run():
        async with await asyncio.start_server(answer, "127.0.0.1", backlog=count) as server:
            address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
            gate = Gate(Policy.parse([address]), NetworkEventBatcher(lambda: ignore), None)
            request = f"GET http://{address}/ HTTP/1.1\r\nHost: {address}\r\n\r\n".encode()
            clients = [Client([request]) for _ in range(count)]
            for client in clients:
                gate.accept(client, 0)
            while any(client.received != ANSWER for client in clients):
                await asyncio.sleep(0.002)
            await gate.close()

    return timed(lambda: asyncio.run(run()))


def message(project, size):
    """The time of the `mur run` that takes the message, from its port to the answer."""
    project.scripted(**SLEEPS)
    capsule = Running(*project.start_session())

    def clock():
        threads = Path(f"/proc/{capsule.process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    seconds = timed(lambda: capsule.send("a" * size, blocking=True), clock=clock)
    capsule.stop()
    return seconds


def long_trace(turns):
    written = Written()
    for turn in range(turns):
        written.turn(turn).call()
    return written.end().data


def rig(cases):
    return "members: {a: {stub: b}}\ncases:\n" + lines("- {name: c#, message: Go., expect: {answer: b}}", cases)


def lock(pins):
    entry = f"- {{name: t#, resolved_version: 1, sha256: {{any: {'a' * 64}}}}}"
    return "lock_version: 2\nartifacts:\n" + lines(entry, pins)


# By what is counted: the first size, and how to measure one.
CASES = {
    "Allow entries": (50, manifest(lambda n: "capabilities:\n network:\n  allow:\n" + lines("  - h#.test", n))),
    "Artifacts in a manifest": (100, manifest(lambda n: "artifacts:\n" + lines("- {name: t#, version: 1}", n))),
    "Unknown keys": (100, manifest(lambda n: lines("key#: 1", n))),
    "Replies in a script": (100, script(lambda n: lines("- tool_calls: [{name: bash, input: {command: ls}}]", n))),
    "Aliases": (100, script(lambda n: "- &a {tool_calls: [{name: bash, input: {command: ls}}]}\n" + "- *a\n" * n)),
    "Lists nested 60 deep": (10, manifest(lambda n: "exports:\n" + f"- {'[' * 60}{']' * 60}\n" * n)),
    "Cases in a rig": (100, file("rig.yaml", rig, lambda path: load_rig(path, ignore))),
    "Replies in a recording": (30, file("a.yaml", lambda n: RECORDING + lines("  - text: a#", n), read_recording)),
    "Pins in a lock": (100, file("murmur.lock", lock, lambda path: read_lock(path.parent))),
    "Lines in `.env`": (100, file(".env", lambda n: lines("K#=v", n), lambda path: read_variables(path, ignore))),
    "Bytes in a task": (
        100_000,
        file("task.md", lambda n: "é a\r\n" * (n // 6), lambda path: task_from_argument(str(path))),
    ),
    "Events in a trace": (200, file("a.jsonl", lambda n: long_trace(n // 2), summarize)),
    "Bytes in a trace line": (100_000, file("a.jsonl", lambda n: Written().turn(0).call("a" * n).data, summarize)),
    "Files in an archive": (99, archive(lambda n: {f"lib/{number}/a": "a" for number in range(n)})),
    "Bytes in an archive": (1_000_000, archive(lambda n: {"lib/a": os.urandom(n // 2).hex()})),
    "Frames": (1000, frames(lambda n: [Frame(Kind.DATA, 1, bytes(100))] * n)),
    "Bytes in a frame": (10_000, frames(lambda n: [Frame(Kind.MESSAGE, 1, bytes(n))])),
    "Bytes in a proxied request's head": (1000, request_head),
    "Connections at once": (2, connections),
    "Bytes in an A2A message": (40_000, message),
}


if __name__ == "__main__":
    print("| Input | n | ms at n | at 10 n | at 100 n | Last ratio | Without the collector |")
    print("|---|" + "--:|" * 6)
    for name, (size, measure) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            project = Project(Path(folder, "project"), Path(folder, "home"))
            try:
                seconds = [measure(project, size * factor) for factor in (1, 10, 100)]
                gc.disable()
                uncollected = [measure(project, size * factor) for factor in (10, 100)]
            finally:
                gc.enable()
                project.close()
        figures = " | ".join(f"{each * 1000:,.{2 if each < 0.001 else 1 if each < 0.01 else 0}f}" for each in seconds)
        ratios = " | ".join(f"{each[-1] / each[-2]:.1f}" for each in (seconds, uncollected))
        print(f"| {name} | {size:,} | {figures} | {ratios} |", flush=True)
