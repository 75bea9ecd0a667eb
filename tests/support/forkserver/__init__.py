"""Starts `mur` as a fork of a process that has done its imports, which are most of a short command's time.

The fork runs the command's own entry point, with the test's arguments, variables, folder and standard streams. What
`subprocess` starts is `proxy.py`, which hands those to `server.py`, and ends as the fork does.
"""

import contextlib
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
# A process takes these in as it starts, so a fork cannot be given others.
START_VARIABLES = ("PYTHON", "LANG", "LC_", "LD_")
START_OPTIONS = {"preexec_fn", "start_new_session", "process_group", "pass_fds", "umask", "user"}


class ForkServer:
    def __init__(self, env):
        self._variables = _start_variables(env)
        self._folder = tempfile.TemporaryDirectory(prefix="murmur-forks-")  # pytest's may be too long for an address
        address = f"{self._folder.name}/socket"
        self._proxy = [sys.executable, "-I", "-S", str(HERE / "proxy.py"), address]
        with socket.create_server(address, family=socket.AF_UNIX) as listener:
            command = [sys.executable, "-P", HERE / "server.py", str(listener.fileno())]
            passed = [listener.fileno()]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=passed, env=env, cwd="/")

    def can_start(self, env, **options):
        return _start_variables(env) == self._variables and not START_OPTIONS & options.keys()

    def run(self, command, **options):
        """As `subprocess.run`."""
        return subprocess.run([*self._proxy, os.devnull, *command], **options)

    def start(self, command, **options):
        """As `subprocess.Popen`."""
        reading, writing = os.pipe()
        with open(reading) as pid_file:
            with open(writing, "w"):
                proxy = subprocess.Popen([*self._proxy, f"/dev/fd/{writing}", *command], pass_fds=[writing], **options)
            return Fork(proxy, int(pid_file.readline()))

    def script_for(self, program):
        """A program of the same name that runs as a fork, for a shell's PATH."""
        script = Path(self._folder.name, Path(program).name)
        script.write_text(f'#!/bin/sh\nexec {shlex.join([*self._proxy, os.devnull, program])} "$@"\n')
        script.chmod(0o755)
        return script

    def close(self):
        self._process.communicate()
        self._folder.cleanup()


class Fork:
    """A `Popen` whose `pid` and signals are the fork's. The proxy has its streams and its exit status."""

    def __init__(self, proxy, pid):
        self._proxy, self.pid = proxy, pid

    def __getattr__(self, name):
        return getattr(self._proxy, name)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._proxy.__exit__(*error)

    def send_signal(self, number):
        if self._proxy.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _start_variables(env):
    return {name: value for name, value in env.items() if name.startswith(START_VARIABLES)}
