"""A `mur observe` stack with names and ports of its own, and the image that stands in for Tempo and Grafana."""

import contextlib
import hashlib
import io
import os
import tarfile
from functools import cache
from pathlib import Path

import google.protobuf
import opentelemetry.proto
import yaml
from docker.errors import NotFound

from murmur.engines.docker.daemon import Daemon
from tests.prepare import TEST_IMAGE
from tests.support.servers import free_port

TEMPO_USER = 10001
IMAGE_CHANGES = ["WORKDIR /stand-in", f"USER {TEMPO_USER}", 'ENTRYPOINT ["python3", "-m", "tests.support.stack_entry"]']


@cache
def stand_in_image():
    """Built once for each content. It takes only .py files, so the host's platform does not matter."""
    files = {}
    for package in (google.protobuf, opentelemetry.proto, yaml):
        folder, inside = Path(package.__file__).parent, f"stand-in/{package.__name__.replace('.', '/')}"
        files |= {f"{inside}/{file.relative_to(folder)}": file.read_bytes() for file in sorted(folder.rglob("*.py"))}
    for name in ("stack_entry.py", "tempo.py", "traceql.py"):
        files[f"stand-in/tests/support/{name}"] = Path(__file__).with_name(name).read_bytes()
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        data = tarfile.TarInfo("var/tempo")
        data.type, data.mode, data.uid = tarfile.DIRTYPE, 0o755, TEMPO_USER
        archive.addfile(data)
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    digest = hashlib.sha256(context.getvalue() + repr(IMAGE_CHANGES).encode()).hexdigest()[:12]
    image, docker = f"murmur-test-stack:{digest}", Daemon.connect().client
    if not docker.images.list(image):
        container = docker.containers.create(TEST_IMAGE)  # one commit, where a Dockerfile would make one for each line
        try:
            container.put_archive("/", context.getvalue())
            container.commit(*image.split(":"), changes=IMAGE_CHANGES)
        finally:
            container.remove()
    return image


class Stack:
    """`env` makes `mur`, or Compose, use this stack. On leaving, all of it is removed."""

    def __init__(self):
        self.name = f"murmur-test-{os.urandom(4).hex()}"
        self.otlp_port, self.tempo_port, self.grafana_port = ports = [free_port() for _ in range(3)]
        self.otlp_url, self.tempo_url, self.grafana_url = (f"http://localhost:{port}" for port in ports)
        self.docker = Daemon.connect().client
        self.env = {
            "MURMUR_STACK": self.name,
            "MURMUR_TEMPO_IMAGE": stand_in_image(),
            "MURMUR_GRAFANA_IMAGE": stand_in_image(),
            "MURMUR_OTLP_PORT": str(self.otlp_port),
            "MURMUR_TEMPO_PORT": str(self.tempo_port),
            "MURMUR_GRAFANA_PORT": str(self.grafana_port),
        }

    def containers(self):
        return self.docker.containers.list(all=True, filters={"name": self.name}, ignore_removed=True)

    def networks(self):
        return self.docker.networks.list(filters={"name": self.name})

    def volumes(self):
        return self.docker.volumes.list(filters={"name": self.name})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for container in self.containers():
            with contextlib.suppress(NotFound):
                container.remove(force=True)
        for each in (*self.networks(), *self.volumes()):
            each.remove()
