"""What the Python API costs through `mur serve --sandboxes`, beside a local sandbox. Both are on bubblewrap."""

import contextlib
import os
import statistics
import tempfile
import time
from pathlib import Path

from murmur import Sandbox
from tests.serve.served import Served
from tests.support.project import Project

MIB = 100


def seconds(work, times):
    def once():
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(times))


def measure(arguments, data):
    figures = {"start and close, ms": 1000 * seconds(lambda: Sandbox(**arguments).start().close(), 9)}
    with Sandbox(**arguments) as box:
        figures["exec, ms"] = 1000 * seconds(lambda: box.exec(["true"]), 200)
        figures["write_file, MiB/s"] = MIB / seconds(lambda: box.write_file("large", data), 3)
        figures["read_file, MiB/s"] = MIB / seconds(lambda: box.read_file("large"), 3)
    return figures


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.ExitStack() as held:
        held.callback((project := Project(Path(folder, "project"), Path(folder, "home"))).close)
        project.use_engine("bubblewrap")
        project.write("murmur.yaml", {"name": "plain", "version": "1"})
        os.environ["HOME"] = str(project.home)
        server, data = Served(project, [".", "--sandboxes"]), os.urandom(MIB << 20)
        local, served = measure({"engine": "bubblewrap"}, data), measure({"url": server.url}, data)
        server.stop()
    print(f"{'':20} {'local':>8} {'served':>8}")
    for name, figure in local.items():
        print(f"{name:20} {figure:8.1f} {served[name]:8.1f}")


if __name__ == "__main__":
    main()
