"""Where a row is measured: a project of its own, the floor, the job, and rounds of contenders."""

import compileall
import json
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import murmur
import murmur_cli
import murmur_sandbox
from tests.benchmarks.overhead.running import Running
from tests.prepare import TEST_IMAGE
from tests.serve.served import Served
from tests.support.engines import containers_of, processes_of
from tests.support.project import MUR, Project, Recorded, bash

FLOOR = ["docker", "run", "--rm", "--network", "none", TEST_IMAGE, "true"]
RUN = [MUR, "run", "--task", "Go."]
JOB_COMMANDS = 20

BARE_SPAWNS = """
import json, subprocess, sys, time

def spawn(command):
    began = time.perf_counter()
    output = subprocess.run(["/bin/bash", "-c", command], capture_output=True).stdout
    return time.perf_counter() - began, output.decode()

print(json.dumps([spawn(command) for command in sys.argv[1:]]))
"""


def compile_mur():
    """An install has its bytecode, and a checkout may not."""
    for package in (murmur, murmur_cli, murmur_sandbox):
        assert compileall.compile_dir(Path(package.__file__).parent, quiet=1)


def echoes(count=JOB_COMMANDS):
    return [f"echo {number}" for number in range(count)]


def check_echoes(outputs, count=JOB_COMMANDS):
    assert [output.strip() for output in outputs] == [str(number) for number in range(count)], outputs


class Bench(ExitStack):
    def __init__(self, folder, rounds=None):
        super().__init__()
        self.folder = folder
        self.project = Project(folder / "project", folder / "home")
        self.project.env["MURMUR_ENGINE"] = "docker"
        self.callback(self.project.close)
        self._rounds = rounds

    def interleave(self, rounds, *contenders, warm_up=True):
        """Calls each once a round, and returns a list of results for each. They take it in turns to go first."""
        for contender in contenders if warm_up else ():
            contender()  # fills the caches, and writes any bytecode that is missing
        results = [[] for _ in contenders]
        for first in range(self._rounds or rounds):
            for step in range(len(contenders)):
                index = (first + step) % len(contenders)
                results[index].append(contenders[index]())
        return results

    def start(self, command):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=self.project.env, cwd=self.project.folder, text=True, **pipes)

    def time(self, command, copies=1):
        """The seconds until all the copies have ended well, and what the last one printed."""
        began = time.perf_counter()
        processes = [self.start(command) for _ in range(copies)]
        outputs = [process.communicate() for process in processes]  # with a timeout, it would poll
        seconds = time.perf_counter() - began
        for process, (_, errors) in zip(processes, outputs, strict=True):
            assert process.returncode == 0, f"{command} failed: {errors}"
        return seconds, outputs[-1][0]

    def floor(self, copies=1):
        return self.time(FLOOR, copies)[0]

    def bare_spawn(self):
        """The seconds in which a Python in a plain container runs one of the job's commands, as their median."""
        _, printed = self.time([*FLOOR[:-1], "python3", "-c", BARE_SPAWNS, *echoes()])
        seconds, outputs = zip(*json.loads(printed), strict=True)
        check_echoes(outputs)
        return median(seconds)

    def library(self):
        """A running Python that has the functions of `with_mur.py`."""
        return Running(self, Path(__file__).with_name("with_mur.py"))

    def check_job(self, folder, outputs, engine="docker"):
        """That a sandbox of the library did the job, recorded each command, and is gone."""
        session = Recorded(Path(folder))
        check_echoes(outputs)
        assert session.exit_codes == [0] * JOB_COMMANDS
        self.check_over(session, engine)

    def script(self, commands, **manifest):
        """Writes a capsule whose model asks for each command in a turn of its own."""
        self.project.scripted([*map(bash, commands), "done"], inference={"max_turns": len(commands) + 1}, **manifest)

    def run(self, engine="docker", copies=1):
        """The seconds that cold `mur run` processes took, and their sessions, which are seen to be over."""
        seconds, _ = self.time([*RUN, "--engine", engine], copies)
        sessions = self.project.sessions()[-copies:]
        for session in sessions:
            self.check_over(session, engine)
        return seconds, sessions

    def check_over(self, session, engine="docker"):
        assert session.event("session_end")["exit_status"] == "ok"
        assert session.event("session_start")["engine"] == engine
        assert not {"docker": containers_of, "bubblewrap": processes_of}[engine](session.id)

    def serve(self, *arguments):
        served = Served(self.project, [".", "--drain-seconds", 0, "--warm", 0, *arguments])
        self.callback(served.stop)
        return served
