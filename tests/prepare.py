"""Run by `make test` before the tests: builds their image and installs their programs, or says what is missing."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

from murmur.engines.choice import open_engine
from murmur.engines.docker.daemon import Daemon, NoDaemonError
from murmur.engines.docker.images import Images
from murmur.errors import MurError
from murmur.manifest.sandbox import SandboxSection
from murmur_cli.terminal import show_error, show_notice

TEST_IMAGE = "murmur-test-sandbox:latest"
CAN_INSTALL = os.geteuid() == 0 and shutil.which("apt-get") is not None

# Each program that the tests run on the host, and its Debian package.
PROGRAMS = {
    "bwrap": "bubblewrap",
    "chromium": "chromium",
    "curl": "curl",
    "docker-compose": "docker-compose",
    "git": "git",
    "git-crypt": "git-crypt",
    "git-lfs": "git-lfs",
    "javac": "default-jdk-headless",
    "jq": "jq",
    "mvn": "maven",
    "npm": "npm",
}
# Under bubblewrap, commands use this machine's own Python.
SYSTEM_PYTHON = ["/usr/bin/python3", "-c", "import ensurepip"]
HELM_PREFIX = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "murmur-tests" / "helm"


def install_programs():
    missing = [package for program, package in PROGRAMS.items() if not shutil.which(program)]
    if not shutil.which(SYSTEM_PYTHON[0]) or subprocess.run(SYSTEM_PYTHON, capture_output=True).returncode:
        missing.append("python3-venv")
    if missing and CAN_INSTALL:
        print(f"Installing {', '.join(missing)} with apt-get.", file=sys.stderr)
        subprocess.run(["apt-get", "update", "-qq"], check=False)
        subprocess.run(["apt-get", "install", "-y", "-qq", "--no-install-recommends", *missing], check=True)
    elif missing:
        print(f"Some tests need more: sudo apt-get install {' '.join(missing)}", file=sys.stderr)


def find_helm():
    return shutil.which("helm") or shutil.which("helm", path=HELM_PREFIX / "bin")


def install_helm():
    """Debian has no package of it."""
    if find_helm():
        return
    if shutil.which("micromamba"):
        print("Installing helm with micromamba.", file=sys.stderr)
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", HELM_PREFIX]
        subprocess.run([*create, "--channel", "conda-forge", "kubernetes-helm"], check=False)
    if not find_helm():
        print("The chart's tests will be skipped: install helm, or micromamba.", file=sys.stderr)


def build_image():
    """The real default image. As root on Debian its base is made here; elsewhere it is the usual one."""
    try:
        daemon = Daemon.connect()
    except NoDaemonError as error:
        asyncio.run(open_engine(SandboxSection(), show_notice))  # says what to install if there is no engine at all
        print(f"Docker's tests will be skipped: {error}", file=sys.stderr)
        return
    os.environ.pop("MURMUR_IMAGE", None)
    if CAN_INSTALL and not os.environ.get("MURMUR_BASE_IMAGE"):
        script = Path(__file__).with_name("base-image")
        os.environ["MURMUR_BASE_IMAGE"] = subprocess.check_output([script], text=True).strip()
    daemon.api.tag(Images(daemon, show_notice).prepare(None), *TEST_IMAGE.split(":"))


if __name__ == "__main__":
    try:
        install_programs()
        install_helm()
        build_image()
    except MurError as error:
        show_error(error)
        sys.exit(1)
