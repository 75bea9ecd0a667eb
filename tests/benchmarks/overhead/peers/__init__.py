"""The peers. Each has an environment of its own, outside the checkout, and a program here that does the job with it."""

import asyncio
import json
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
    has_server: bool = False  # which must be in the image

    def __str__(self):
        return f"{self.name} {self.version}"

    @property
    def requirement(self):
        return f"{self.name.lower()}=={self.version}"

    def contender(self, bench):
        """Installs it if need be. Returns a function that does the job in a cold process, and gives the seconds."""
        image = self._image_with_server() if self.has_server else TEST_IMAGE
        command = [self._python(), "-P", Path(__file__).with_name(self.program), image, *echoes()]

        def job():
            seconds, printed = bench.time(command)
            container, outputs = json.loads(printed.splitlines()[-1])
            check_echoes(outputs)
            return seconds + _seconds_to_remove(container)

        return job

    def _python(self):
        folder = CACHE / f"{self.name.lower()}-{self.version}-python{platform.python_version()}"  # the same as ours
        python, installed = folder / "bin" / "python", folder / "installed"
        if not installed.exists():
            print(f"Installing {self} into {folder}", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            subprocess.run([python, *PIP_INSTALL, "--compile", self.requirement, *self.also_needs], check=True)
            installed.touch()
        return python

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


PEERS = (
    Peer("SWE-ReX", "1.4.0", "with_swe_rex.py", also_needs=("aiohttp",), has_server=True),  # it omits to declare that
    Peer("mini-swe-agent", "2.4.6", "with_mini_swe_agent.py"),
)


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
