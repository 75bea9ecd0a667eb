"""The peers. Each has an environment of its own, outside the checkout, and a program here that does the job with it."""

import asyncio
import os
import platform
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from murmur.engines.docker.container import Container
from murmur.engines.docker.daemon import Daemon
from tests.benchmarks.overhead.bench import check_echoes, echoes
from tests.benchmarks.overhead.running import Running
from tests.prepare import TEST_IMAGE

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "murmur-tests" / "peers"
PIP_INSTALL = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]

# The server is compiled by the image's Python, so that it too starts from bytecode.
SERVER_LAYER = f"""\
FROM {TEST_IMAGE}
COPY server /opt/swe-rex
RUN sed -i '1c #!/usr/bin/python3' /opt/swe-rex/bin/swerex-remote && python3 -m compileall -q /opt/swe-rex
ENV PYTHONPATH=/opt/swe-rex PATH=/opt/swe-rex/bin:$PATH
"""


@dataclass(frozen=True)
class Peer:
    name: str
    version: str
    program: str
    also_needs: tuple[str, ...] = ()

    def __str__(self):
        return f"{self.name} {self.version}"

    @property
    def requirement(self):
        return f"{self.name.lower()}=={self.version}"

    def _running(self, bench):
        return Running(bench, Path(__file__).with_name(self.program), self._python())

    def _python(self):
        folder = CACHE / f"{self.name.lower()}-{self.version}-python{platform.python_version()}"  # the same as ours
        python, installed = folder / "bin" / "python", folder / "installed"
        if not installed.exists():
            print(f"Installing {self} into {folder}", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            subprocess.run([python, *PIP_INSTALL, "--compile", self.requirement, *self.also_needs], check=True)
            installed.touch()
        return python


class ProcessPeer(Peer):
    """One that restricts a process of the host."""

    def contender(self, bench):
        """Installs it if need be. Returns a function that does the job in a running Python, and gives the seconds."""
        python, outside = self._running(bench), bench.folder / "outside"
        _, outputs = python.call("job", [f"echo in > file && cat file; echo out > {outside}"])
        assert (outputs, outside.exists()) == (["in\n"], False), f"{self} isolates nothing on this kernel"

        def job():
            seconds, outputs = python.call("job", echoes())
            check_echoes(outputs)
            return seconds

        return job


@dataclass(frozen=True)
class ContainerPeer(Peer):
    """One that starts a container."""

    has_server: bool = False  # which must be in the image

    def contender(self, bench):
        """Installs it if need be. Returns a function that does the job in a running Python, and gives the seconds."""
        python, image = self._running(bench), self._image_with_server() if self.has_server else TEST_IMAGE

        def job():
            seconds, (container, outputs) = python.call("job", image, echoes())
            check_echoes(outputs)
            return seconds + _seconds_to_remove(container)

        return job

    def _image_with_server(self):
        base = _docker("image", "inspect", "--format", "{{.Id}}", TEST_IMAGE).removeprefix("sha256:")[:12]
        image = f"murmur-bench-{self.name.lower()}:{self.version}-{base}"
        if not _exists("image", image):
            print(f"Building {image}", file=sys.stderr)
            version = _docker("run", "--rm", "--network", "none", TEST_IMAGE, "python3", "-V").split()[1]
            with tempfile.TemporaryDirectory() as context:
                for_image = ["--target", f"{context}/server", "--python-version", version, "--only-binary", ":all:"]
                subprocess.run([self._python(), *PIP_INSTALL, *for_image, "--no-compile", self.requirement], check=True)
                Path(context, "Dockerfile").write_text(SERVER_LAYER)
                _docker("build", "--quiet", "--network", "none", "--tag", image, context)
        return image


CONTAINER_PEERS = (
    ContainerPeer("SWE-ReX", "1.4.0", "with_swe_rex.py", ("aiohttp",), has_server=True),  # it omits to declare that
    ContainerPeer("mini-swe-agent", "2.4.6", "with_mini_swe_agent.py"),
)
PROCESS_PEERS = (ProcessPeer("nono-py", "0.16.0", "with_nono.py"), ProcessPeer("sandlock", "0.9.0", "with_sandlock.py"))


def _seconds_to_remove(container):
    """The job ends when the container is gone, and neither peer waits for that. This is the quickest way there."""
    removing, began = Container(Daemon.connect(), container, print), time.perf_counter()
    asyncio.run(removing.stop())
    seconds = time.perf_counter() - began
    assert not _exists("container", container)
    return seconds


def _docker(*arguments):
    return subprocess.check_output(["docker", *arguments], text=True).strip()


def _exists(kind, name):
    return subprocess.run(["docker", kind, "inspect", name], capture_output=True).returncode == 0
