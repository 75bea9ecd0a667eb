"""A user's folder, and the `mur` command run in it."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.prepare import TEST_IMAGE
from tests.support.engines import containers_of, has_engine, live_pods_of, processes_of, require

MUR = str(Path(sys.executable).with_name("mur"))
KEPT_VARIABLES = ("PATH", "LANG", "TMPDIR", "XDG_RUNTIME_DIR", "KUBECONFIG")


def merged(base, extra):
    """`extra` over `base`, map by map. None removes a key."""
    result = dict(base)
    for name, value in extra.items():
        both = isinstance(value, dict) and isinstance(result.get(name), dict)
        result[name] = merged(result[name], value) if both else value
    return {name: value for name, value in result.items() if value is not None}


def bash(*commands):
    """A scripted reply that makes a bash call for each command."""
    return {"tool_calls": [{"name": "bash", "input": {"command": command}} for command in commands]}


def eventually(condition, seconds=30):
    """Waits for `condition()` to give something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.02)
    return value


@dataclass(frozen=True)
class Recorded:
    """A session's folder."""

    folder: Path

    @property
    def id(self):
        return self.folder.name

    def events(self, kind=None):
        whole_lines = (self.folder / "trace.jsonl").read_bytes().split(b"\n")[:-1]
        return [event for event in map(json.loads, whole_lines) if kind in (None, event["event_type"])]

    def event(self, kind):
        (only,) = self.events(kind)
        return only

    @property
    def outputs(self):
        """What the model was told after each call. It needs `capture: content`."""
        return [event["output"] for event in self.events("tool_call")]

    @property
    def stdouts(self):
        return [output.partition("\nStdout:\n")[2].rpartition("\nStderr:\n")[0].strip() for output in self.outputs]

    @property
    def exit_codes(self):
        return [event["exit_code"] for event in self.events("shell")]

    @property
    def result(self):
        return (self.folder / "out" / "result.txt").read_text()


class Project:
    fork_server = None  # the suite sets one. Without it, as in a benchmark, each `mur` is a new Python

    def __init__(self, folder, home):
        self.folder = folder
        self.home = home
        self.launcher = [MUR]
        self.env = {name: value for name, value in os.environ.items() if name in KEPT_VARIABLES or "DOCKER_" in name}
        self.env |= {"HOME": str(home), "MURMUR_IMAGE": TEST_IMAGE, "CI": "true"}
        self.env.setdefault("DOCKER_CONFIG", str(Path.home() / ".docker"))
        self.env["MURMUR_ENGINE"] = "docker" if has_engine("docker") else "bubblewrap"
        self._started = []
        folder.mkdir(parents=True, exist_ok=True)
        home.mkdir(parents=True, exist_ok=True)

    def use_engine(self, name):
        require(has_engine(name), name)
        self.env["MURMUR_ENGINE"] = name

    def start_cold(self):
        """From now on, each `mur` is a new Python. Forks share a hash seed, so their sets have the same order."""
        self.fork_server = None

    def become(self, uid):
        """From now on, runs `mur` as this user. Only root can."""
        for folder in (self.folder, self.home):
            os.chown(folder, uid, uid)
        become = str(Path(__file__).with_name("become.py"))
        self.launcher = ["unshare", "--mount", sys.executable, "-P", become, str(uid), *self.launcher]
        self.env["DOCKER_CONFIG"] = str(self.home / ".docker")

    def sandboxes_of(self, session):
        finders = {"docker": containers_of, "bubblewrap": processes_of, "kubernetes": live_pods_of}
        return finders[self.env["MURMUR_ENGINE"]](session.id)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict | list):
            content = yaml.safe_dump(content, sort_keys=False)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def scripted(self, replies=("done",), **manifest):
        """Writes a capsule with bash, a scripted model and full capture. `manifest` is laid over it."""
        base = {
            "name": "tester",
            "version": "1.0.0",
            "artifacts": [{"name": "murmur-driver-script", "version": "1.0.0", "runtime": "driver"}],
            "inference": {
                "driver": {"artifact": "murmur-driver-script", "config": {"script": "script.yaml"}},
                "max_turns": 100,
            },
            "capabilities": {"shell": {"allow": ["bash"]}},
            "trace": {"capture": "content"},
        }
        self.write("script.yaml", list(replies))
        self.write("murmur.yaml", merged(base, manifest))

    def mur(self, *arguments, env=None, **options):
        """Runs `mur` to its end. Whatever it was given, it must not show a traceback."""
        options = {"capture_output": True, "text": True, "cwd": self.folder, "timeout": 200} | options
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        options["env"] = merged(self.env, env or {})
        run = self.fork_server.run if self._can_fork(options) else subprocess.run
        done = run(self._command(arguments), **options)
        assert "Traceback (most recent call last)" not in str(done.stderr), done.stderr
        return done

    def start(self, *arguments, env=None, **options):
        """Starts `mur`, and sees to it that it ends with the test."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = pipes | {"text": True, "cwd": self.folder, "env": merged(self.env, env or {})} | options
        start = self.fork_server.start if self._can_fork(options) else subprocess.Popen
        process = start(self._command(arguments), **options)
        self._started.append(process)
        return process

    def shell_env(self):
        """The variables for a shell in which `mur` is typed, and which has the other programs of our Python."""
        programs = [self.fork_server.script_for(MUR), MUR] if self._can_fork({"env": self.env}) else [MUR]
        return self.env | {"PATH": ":".join([*map(os.path.dirname, programs), self.env["PATH"]])}

    def peak_memory(self, *arguments):
        """Runs `mur`, and returns the most bytes that it held."""
        # From a small parent, because a child's peak starts at that of the process which forked it.
        measure = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
        command = [sys.executable, "-c", measure, *self._command(arguments)]
        lines = subprocess.check_output(command, env=self.env, cwd=self.folder, stdin=subprocess.DEVNULL).splitlines()
        return int(lines[-1]) * 1024

    def start_session(self, *arguments, **options):
        """Starts `mur run`. Returns the process, the session, and its A2A address."""
        process = self.start("run", "--json", *arguments, **options)
        line = process.stdout.readline()
        assert line, process.stderr.read()
        launched = json.loads(line)
        session = Recorded(Path(launched["workdir"]))
        eventually(session.events)
        return process, session, launched["url"]

    def run(self, *arguments, status=0, **options):
        """Runs a session with a task, checks the exit code, and returns the session."""
        done = self.mur("run", "--json", "--task", "Go.", *arguments, **options)
        assert done.returncode == status, done.stderr
        assert done.stdout, done.stderr
        return Recorded(Path(json.loads(done.stdout)["workdir"]))

    def commands(self, *commands, arguments=(), status=0, **manifest):
        """Runs a session whose agent runs each command in a turn of its own."""
        self.scripted([*map(bash, commands), "done"], **manifest)
        return self.run(*arguments, status=status)

    def sessions(self):
        """Oldest first, wherever they were recorded."""
        # `rglob` raises if a running `mur` removes a folder meanwhile.
        traced = (Path(folder) for folder, _, files in os.walk(self.folder) if "trace.jsonl" in files)
        return [Recorded(each) for each in sorted(traced, key=lambda each: each.name) if each.name.startswith("ses_")]

    def close(self):
        for process in self._started:
            with process:
                process.kill()

    def _can_fork(self, options):
        return self.fork_server and self.launcher == [MUR] and self.fork_server.can_start(**options)

    def _command(self, arguments):
        return [*self.launcher, *map(str, arguments)]
