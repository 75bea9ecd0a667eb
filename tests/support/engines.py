"""Which engines this machine has, and a session's sandbox as seen from outside."""

import contextlib
import functools
import json
import os
import shutil
import subprocess
from pathlib import Path

import docker
import pytest


@functools.cache
def has_engine(name):
    if name == "kubernetes":
        return bool(os.environ.get("KUBECONFIG") and shutil.which("kubectl"))
    if name == "docker":
        try:
            with contextlib.closing(docker.from_env()) as client:
                return client.ping()
        except (docker.errors.DockerException, OSError):
            return False
    probe = ["bwrap", "--unshare-all", "--unshare-user", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    return bool(shutil.which("bwrap")) and subprocess.run(probe, capture_output=True).returncode == 0


@functools.cache
def default_runtime():
    with contextlib.closing(docker.from_env()) as client:
        return client.info()["DefaultRuntime"]


def is_podman():
    with contextlib.closing(docker.from_env()) as client:
        return "Podman" in str(client.version())


def require(available, what):
    """Skips by name, but never in CI."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not available")


def containers_of(session_id):
    with contextlib.closing(docker.from_env()) as client:
        return client.api.containers(all=True, filters={"label": f"murmur.session={session_id}"})


def kubectl(*arguments):
    return subprocess.run(["kubectl", *arguments], check=True, capture_output=True, text=True).stdout


def pods_of(session_id):
    return json.loads(kubectl("get", "pods", "-A", "-l", f"murmur.session={session_id}", "-o", "json"))["items"]


def live_pods_of(session_id):
    """One that has ended holds nothing, and stays only until the next launch."""
    return [pod for pod in pods_of(session_id) if pod["status"]["phase"] != "Succeeded"]


def processes_of(session_id):
    """Those that have the session's folder mounted."""
    found = []
    for mounts in Path("/proc").glob("[0-9]*/mountinfo"):
        with contextlib.suppress(OSError):
            if session_id.encode() in mounts.read_bytes():
                found.append(int(mounts.parent.name))
    return found
