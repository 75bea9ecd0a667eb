"""Run by `make test` before the tests: builds their images and installs their programs, or says what is missing.

With `--agents`, it also installs the real agents.
"""

import asyncio
import os
import platform
import shutil
import subprocess
import sys
import venv
from contextlib import contextmanager
from pathlib import Path

from murmur.engines.choice import open_engine
from murmur.engines.docker.daemon import Daemon, NoDaemonError
from murmur.engines.docker.images import Images
from murmur.errors import MurError
from murmur.manifest.sandbox import SandboxSection
from murmur_cli.terminal import show_error, show_notice
from tests.support.engines import has_engine
from tests.support.service_images import build_service_images

TEST_IMAGE = "murmur-test-sandbox:latest"
# Images with no Python that the runtime can use, by their stages in tests/images/Dockerfile.
SMALL_IMAGES = {stage: f"murmur-test-{stage}:latest" for stage in ("busybox", "musl")}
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
    "mkfs.exfat": "exfatprogs",
    "mkfs.xfs": "xfsprogs",
    "mount.exfat-fuse": "exfat-fuse",
    "mvn": "maven",
    "npm": "npm",
    "ps": "procps",
    "tmux": "tmux",
}
# It opens a page in a quarter of the time that the whole browser takes. Debian has this package, and Ubuntu has not.
HEADLESS_SHELL = "chromium-headless-shell"
# Under bubblewrap, commands use this machine's own Python.
SYSTEM_PYTHON = ["/usr/bin/python3", "-c", "import ensurepip"]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "murmur-tests"
# Each program that Debian has no package of, and its package in conda-forge.
CONDA_PROGRAMS = {"actionlint": "actionlint", "helm": "kubernetes-helm", "weed": "seaweedfs"}
# What the tests' own indexes offer to a sandbox: package managers, and pytest.
MANAGERS = CACHE / "package-managers"
WHEELS = ("uv", "poetry", "poetry_core", "pytest")
NODE_MANAGERS = {"pnpm": "pnpm=10", "yarn-1": "yarn=1", "yarn-4": "yarn=4"}
# The real agents of `make test-integrations`. They are only ever run in a sandbox.
AGENTS = CACHE / "agents"
PRESET_WHEELS = {"claude": "claude-agent-sdk==0.2.205", "codex": "openai-codex-cli-bin==0.173.0"}
MINI_SWE_AGENT = "mini-swe-agent==2.4.6"
LITELLM = "litellm==1.115.1"  # it writes mini-swe-agent's requests
HARBOR_BIN = Path(__file__).parents[1] / ".venv/harbor/bin"  # the Makefile installs it there


def install_programs():
    missing = [package for program, package in PROGRAMS.items() if not shutil.which(program)]
    if not shutil.which(SYSTEM_PYTHON[0]) or subprocess.run(SYSTEM_PYTHON, capture_output=True).returncode:
        missing.append("python3-venv")
    # Its package starts a server on port 22, so it is only installed where a policy keeps services from starting.
    if not os.path.exists("/usr/sbin/sshd") and os.path.exists("/usr/sbin/policy-rc.d"):
        missing.append("openssh-server")
    if not find_postgres():
        missing.append("postgresql")
    if CAN_INSTALL and platform.freedesktop_os_release()["ID"] == "debian" and not shutil.which(HEADLESS_SHELL):
        missing.append(HEADLESS_SHELL)
    if missing and CAN_INSTALL:
        print(f"Installing {', '.join(missing)} with apt-get.", file=sys.stderr)
        subprocess.run(["apt-get", "update", "-qq"], check=False)
        subprocess.run(["apt-get", "install", "-y", "-qq", "--no-install-recommends", *missing], check=True)
    elif missing:
        print(f"Some tests need more: sudo apt-get install {' '.join(missing)}", file=sys.stderr)


def find_program(name):
    """The path of one of CONDA_PROGRAMS, or None."""
    return shutil.which(name) or shutil.which(name, path=CACHE / name / "bin")


def find_helm():
    return find_program("helm")


def find_postgres():
    """The folder of PostgreSQL's server programs, which Debian keeps off the PATH, or None."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


def install_conda_programs():
    for name, package in CONDA_PROGRAMS.items():
        if not find_program(name) and shutil.which("micromamba"):
            print(f"Installing {package} with micromamba.", file=sys.stderr)
            create = ["micromamba", "create", "--yes", "--quiet", "--prefix", CACHE / name]
            subprocess.run([*create, "--channel", "conda-forge", package], check=False)
        if not find_program(name):
            print(f"The tests that need {name} will be skipped: install it, or micromamba.", file=sys.stderr)


def download_package_managers():
    """The tests of one that cannot be had are skipped by name."""
    if not all(any(MANAGERS.glob(f"wheels/{name}-*.whl")) for name in WHEELS):
        venv.create(MANAGERS / "pip", with_pip=True)
        download = [MANAGERS / "pip/bin/pip", "download", "--quiet", "--only-binary=:all:", "--python-version=3.11"]
        subprocess.run([*download, "--dest", MANAGERS / "wheels", *WHEELS], check=False)
    for name, package in NODE_MANAGERS.items():
        if shutil.which("micromamba") and not (MANAGERS / name).exists():
            create = ["micromamba", "create", "--yes", "--quiet", "--no-deps", "--prefix", MANAGERS / name]
            subprocess.run([*create, "--channel", "conda-forge", package], check=False)


def wheel_folder(name):
    """Has a preset's wheel, and in `installed` its files."""
    return AGENTS / PRESET_WHEELS[name]


def mini_folder(python_version):
    """Has mini-swe-agent and all that it imports, for a sandbox with this Python."""
    return AGENTS / f"{MINI_SWE_AGENT}-python{python_version}"


def python_version(engine):
    """The version of the Python that a test's sandbox has on this engine."""
    start = ["docker", "run", "--rm", TEST_IMAGE, "python3"] if engine == "docker" else SYSTEM_PYTHON[:1]
    return subprocess.check_output(
        [*start, "-c", "import sys; print('%d.%d' % sys.version_info[:2])"], text=True
    ).strip()


def install_agents():
    for name, requirement in PRESET_WHEELS.items():
        if not wheel_folder(name).exists():
            with _making(wheel_folder(name)) as folder:
                _pip("download", "--no-deps", "--dest", folder, requirement)
                _pip("install", "--no-deps", "--target", folder / "installed", *folder.glob("*.whl"))
    for version in {python_version(engine) for engine in ("docker", "bubblewrap") if has_engine(engine)}:
        if not mini_folder(version).exists():
            with _making(mini_folder(version)) as folder:
                _pip("install", "--python-version", version, "--target", folder, MINI_SWE_AGENT, LITELLM)


@contextmanager
def _making(folder):
    """Gives a folder that takes this one's place once it is complete."""
    print(f"Installing {folder.name} for the tests' sandboxes.", file=sys.stderr)
    partial = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    yield partial
    partial.rename(folder)


def _pip(command, *arguments):
    quiet = ["--no-warn-conflicts", "--root-user-action=ignore"] if command == "install" else []
    options = ["--quiet", "--disable-pip-version-check", "--only-binary=:all:", *quiet]
    subprocess.run([sys.executable, "-m", "pip", command, *options, *arguments], check=True)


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
    build_small_images(daemon)
    build_service_images()


def build_small_images(daemon):
    for stage, tag in SMALL_IMAGES.items():
        folder = str(Path(__file__).with_name("images"))
        daemon.client.images.build(path=folder, target=stage, tag=tag, buildargs={"BASE": TEST_IMAGE}, forcerm=True)


if __name__ == "__main__":
    try:
        install_programs()
        install_conda_programs()
        download_package_managers()
        build_image()
        if "--agents" in sys.argv:
            install_agents()
    except MurError as error:
        show_error(error)
        sys.exit(1)
