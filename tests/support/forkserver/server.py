"""Imports all of `mur`, and then forks it for each request that `proxy.py` sends to its stdin."""

import gc
import importlib
import marshal
import os
import pkgutil
import signal
import socket
import sys
import tempfile
import threading
import traceback

from pydantic import BaseModel

from murmur_cli.__main__ import disable_pydantic_plugins, main

NOT_FOR_IMPORT = ("murmur.integrations", "murmur.serve.state.migrations")


def preload(name):
    module = importlib.import_module(name)
    for inner in pkgutil.iter_modules(getattr(module, "__path__", ()), f"{name}."):
        if inner.name not in NOT_FOR_IMPORT:
            preload(inner.name)


def build_schemas(model):
    for each in model.__subclasses__():
        if each.__module__.startswith("murmur"):
            each.model_rebuild()
        build_schemas(each)


def supervise(proxy, pid_file, *streams):
    """Forks the command, and tells the proxy how it ended. If the proxy is killed, so is the command."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with open(proxy, "rb", closefd=False) as file:
        request = marshal.load(file)
    if not (pid := os.fork()):
        become(*request, streams)
    os.write(pid_file, b"%d\n" % pid)
    for fd in (pid_file, *streams):
        os.close(fd)
    threading.Thread(target=lambda: os.read(proxy, 1) or os.kill(pid, signal.SIGKILL)).start()
    os.write(proxy, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def become(command, env, folder, streams):
    for number, fd in enumerate(streams):
        os.dup2(fd, number)
    os.closerange(3, max(streams) + 1)
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = sys.__stdout__ = open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = sys.__stderr__ = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.argv, tempfile.tempdir = command, None
    main()


def serve():
    disable_pydantic_plugins()
    preload("murmur")
    preload("murmur_cli")
    build_schemas(BaseModel)
    gc.freeze()  # or a collection in a fork would copy every page
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # nobody waits for a supervisor
    requests = socket.socket(fileno=0)
    while fds := socket.recv_fds(requests, 1, 5)[1]:
        if not os.fork():
            try:
                supervise(*fds)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        for fd in fds:
            os.close(fd)


serve()
