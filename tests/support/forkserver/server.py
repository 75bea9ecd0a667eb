"""Imports all of `mur`, and then forks it for each `proxy.py` that connects. Ends when its stdin is closed."""

import ctypes
import gc
import importlib
import marshal
import os
import pkgutil
import select
import signal
import socket
import sys
import tempfile
import time
import traceback
from contextlib import suppress

from pydantic import BaseModel

from murmur_cli.__main__ import disable_pydantic_plugins, main

NOT_FOR_IMPORT = ("murmur.integrations", "murmur.serve.state.migrations")
IMPORTED_ON_USE = ("aiosqlite", "alembic.command", "anyio._backends._asyncio", "dotenv", "httpcore")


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


def send_number(proxy, number):
    proxy.sendall(b"%8d" % number)  # the proxy's NUMBER_BYTES


def become(proxy):
    """Runs the proxy's command, in a new fork."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    *streams, mounts = socket.recv_fds(proxy, 1, 4)[1]
    for number, fd in enumerate(streams):
        os.dup2(fd, number)
    if not os.path.samestat(os.fstat(mounts), os.stat("/proc/self/ns/mnt")):
        assert ctypes.CDLL(None).setns(mounts, 0) == 0
    with proxy.makefile("rb") as file:
        sys.argv, env, folder = marshal.load(file)
    send_number(proxy, os.getpid())
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = sys.__stdout__ = open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = sys.__stderr__ = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    tempfile.tempdir = None
    main()


def fork(proxy):
    if pid := os.fork():
        return pid
    try:
        become(proxy)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def serve(listener):
    """Tells each proxy how its fork ended. If a proxy is killed, so is its fork."""
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    proxies = {}  # by their forks' pids
    while True:
        poll = select.poll()
        for source in (sys.stdin, listener, signals):
            poll.register(source, select.POLLIN)
        for proxy in proxies.values():
            poll.register(proxy, select.POLLHUP)
        ready = dict(poll.poll())
        if sys.stdin.fileno() in ready:
            return
        if signals.fileno() in ready:
            signals.recv(4096)
        for pid, proxy in list(proxies.items()):
            if is_gone := proxy.fileno() in ready:
                os.kill(pid, signal.SIGKILL)
            ended, status = os.waitpid(pid, 0 if is_gone else os.WNOHANG)
            if ended:
                with proxies.pop(pid), suppress(OSError):
                    send_number(proxy, os.waitstatus_to_exitcode(status))
        if listener.fileno() in ready:
            proxy, _ = listener.accept()
            proxies[fork(proxy)] = proxy


disable_pydantic_plugins()
preload("murmur")
preload("murmur_cli")
for name in IMPORTED_ON_USE:
    importlib.import_module(name)
build_schemas(BaseModel)
gc.freeze()  # or a collection in a fork would copy every page
serve(socket.socket(fileno=int(sys.argv[1])))
