"""Runs `mur` a step at a time, for `lockstep.py`. Each run is a fork, so that a hundred share the cost of imports.

A step is a change to the world outside the process, or an event of the trace. A run names each on stdout before it
takes it, and waits for an empty line on stdin.
"""

import contextlib
import ctypes
import gc
import importlib
import json
import os
import sys
import threading

from murmur.trace.writer import TraceWriter
from murmur_cli.app import main

PR_SET_CHILD_SUBREAPER = 36
CHANGES = {
    *("os.chmod", "os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink", "os.truncate"),
    *("fcntl.flock", "socket.connect", "sqlite3.connect", "subprocess.Popen", "http.client.send"),
}
REQUESTS, REPORTS = os.dup(0), os.dup(1)
one_at_a_time = threading.RLock()


def report(*words):
    os.write(REPORTS, json.dumps(words).encode() + b"\n")


def step(text):
    with one_at_a_time:
        report("step", text[:500])
        os.read(REQUESTS, 1)


def audit(event, arguments):
    if event == "import":
        report("import", arguments[0])
    elif event in CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        details = [str(each) for each in arguments[:2] if isinstance(each, str | bytes | tuple | list | os.PathLike)]
        step(" ".join([event, *details]))


def run(arguments, env, folder, outputs, prelude):
    append, leave = TraceWriter.append, os._exit

    def append_in_step(writer, event, parent_id):
        step(f"trace {event.event_type}")
        written = append(writer, event, parent_id)
        report("written", written.session_id, written.event_type, written.event_id)
        return written

    def leave_in_step(status):
        step("exit")
        leave(status)

    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for fd, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), fd)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:], sys.dont_write_bytecode = arguments, True
    TraceWriter.append, os._exit = append_in_step, leave_in_step
    exec(prelude, {})
    report("pid", os.getpid())
    sys.addaudithook(audit)
    main()


def serve():
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # whatever a run leaves behind becomes our child
    for line in filter(bytes.strip, os.fdopen(REQUESTS, "rb")):
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        request = json.loads(line)
        for name in request.pop("imports"):
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
        gc.freeze()  # or a collection in the fork would copy every page
        if not (pid := os.fork()):
            run(**request)
        # It keeps its pid until the next run. Until then, no other test's launch can remove its containers.
        ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        report("status", ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status)


if __name__ == "__main__":
    serve()
