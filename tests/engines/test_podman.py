"""Podman's API, as a stand-in gives it. The replies follow those of Podman 5.8."""

import asyncio
from contextlib import closing
from pathlib import PurePosixPath
from types import SimpleNamespace

import pytest
from docker.errors import APIError

from murmur.engines.contract import Blank
from murmur.engines.docker.container import Container
from murmur.engines.docker.daemon import Daemon
from murmur.engines.docker.engine import DockerEngine
from murmur.engines.docker.mounts import mount_options
from murmur.errors import MurError
from tests.support.tempo import Server

FEATURES = ("MemoryLimit", "SwapLimit", "PidsLimit", "CpuCfsQuota")


def podman(controllers):
    def answer(request):
        match request.path.removeprefix("/v1.44"):
            case "/_ping":
                return 200, "OK"
            case "/version":
                return 200, {"ApiVersion": "1.44"}
            case "/info":  # right only for root on cgroup v1
                return 200, {"BuildahVersion": "1.43.1"} | dict.fromkeys(FEATURES, not controllers)
            case "/libpod/info":
                return 200, {"host": {"cgroupControllers": controllers}}
            case "/events" if request.query.get("stream") == "false" and "until" not in request.query:
                return 200, {"Action": "die", "Actor": {"Attributes": {"exitCode": "137"}}}
            case "/containers/create":
                return 201, {"Id": "gone"}
            case "/containers/gone/attach":
                return 500, {"message": "exec: python3: executable file not found"}
            case "/events":
                return 200, ""
        return 404, {"message": "no such container"}

    return Server(answer)


async def start(container):
    try:
        await container.start({"Image": "any"})
    finally:
        await container.stop()


@pytest.mark.parametrize("controllers", [["cpu", "memory", "pids"], []], ids=["cgroup v2", "rootless on v1"])
def test_podman_is_asked_in_its_own_way_for_what_it_does_differently(monkeypatch, controllers):
    with podman(controllers) as server:
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.port}")
        for name in ("DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"):
            monkeypatch.delenv(name, raising=False)
        daemon = Daemon.connect()
        with closing(daemon):
            exit_info = asyncio.run(Container(daemon, "gone", print).exit_info())
            with pytest.raises(APIError, match="python3: executable file not found"):
                asyncio.run(start(Container(daemon, "gone", print)))
            with pytest.raises(MurError, match=r"would ignore sandbox\.runtime runsc"):
                asyncio.run(DockerEngine(daemon, print).start(SimpleNamespace(runtime="runsc"), []))
    spec = SimpleNamespace(
        runtime=None,
        temp_folders=["/tmp"],
        mounts=[Blank(PurePosixPath("/records"))],
        limits=SimpleNamespace(memory_bytes=1 << 30),
    )
    assert [daemon.info[name] for name in FEATURES] == [bool(controllers)] * 4
    assert "notmpcopyup" in mount_options(daemon, spec)["Tmpfs"]["/records"].split(",")
    assert exit_info.exit_code == 137
