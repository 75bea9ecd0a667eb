"""`mur` as a stranger has it: installed outside the checkout, with nothing but what it declares."""

import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.prepare import CAN_INSTALL
from tests.support.engines import has_engine, require
from tests.support.project import bash
from tests.support.stack import Stack

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]  # each fetches and installs every dependency

ROOT = Path(__file__).parents[2]
PACKAGE = tomllib.loads((ROOT / "pyproject.toml").read_text())
STRANGER = 23456

IMPORT_EVERYTHING = """
import importlib, pkgutil, murmur, murmur_cli
for package in (murmur, murmur_cli):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        needs_an_extra = module.name.startswith("murmur.integrations.")
        if not (needs_an_extra or module.name.endswith("__main__")):
            print(importlib.import_module(module.name).__file__)
"""


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def base_image():
    """The one on which `tests.prepare` built the default image."""
    made_here = call(ROOT / "tests" / "base-image").strip() if CAN_INSTALL else None
    return os.environ.get("MURMUR_BASE_IMAGE") or made_here


def repository(folder):
    """The checkout as one commit, with the changes that are not committed yet."""
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.test"]
    call("git", "init", folder)
    call(*git, "--work-tree", ROOT, "add", "--all")
    call(*git, "commit", "--no-gpg-sign", "--no-verify", "--message", "All of it")
    call(*git, "reset", "--hard")
    return folder


def wheel(source):
    """Built from the sdist, so that it shows what either lacks."""
    call(find_uv_bin(), "build", "--python", sys.executable, cwd=source)
    (built,) = source.glob("dist/*.whl")
    targets = PACKAGE["tool"]["hatch"]["build"]["targets"]["wheel"]
    places = {folder: Path(folder).name for folder in targets["packages"]} | targets["force-include"]
    expected = {
        f"{place}/{file.relative_to(source / folder)}"
        for folder, place in places.items()
        for file in (source / folder).rglob("*")
        if file.is_file()
    }
    with zipfile.ZipFile(built) as archive:
        names = set(archive.namelist())
    assert {name for name in names if ".dist-info/" not in name} == expected
    assert {f"{Path(folder).name}/py.typed" for folder in targets["packages"]} <= names
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)
    return built


def git_url(source):
    return f"git+{source.as_uri()}"


@pytest.fixture(params=[wheel, git_url])
def installed(request, project, tmp_path):
    """Under root, the user is another, who cannot write to the installation."""
    require(has_engine("docker"), "docker")
    venv, uv = project.home / "venv", find_uv_bin()
    call(uv, "venv", "--python", sys.executable, venv, cwd=tmp_path)
    package = request.param(repository(tmp_path / "source"))
    call(uv, "pip", "install", "--python", venv, "--constraint", ROOT / "constraints.txt", package, cwd=tmp_path)
    project.launcher = [str(venv / "bin" / "mur")]
    project.env |= {
        "MURMUR_IMAGE": None,
        "MURMUR_BASE_IMAGE": base_image(),
        "TMPDIR": str(project.home),
        "PYTHONPYCACHEPREFIX": str(project.home / "bytecode"),
    }
    if os.geteuid() == 0:
        project.become(STRANGER)
    return venv


def test_an_installed_mur_finds_all_its_files(project, installed):
    def mur(*arguments):
        done = project.mur(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    assert mur("demo").stdout.count("✓") == 4
    assert mur("--version").stdout == f"mur {PACKAGE['project']['version']}\n"
    assert mur("schema", "manifest").stdout == (ROOT / "docs" / "schemas" / "manifest.json").read_text()
    mur("init", "my-agent")

    project.scripted([bash("id -u", "rg --version"), "done"])
    assert "building" not in mur("run", "--task", "Go.").stderr
    (session,) = project.sessions()
    assert session.event("session_start")["image"].startswith("murmur-sandbox:")
    assert session.exit_codes == [0, 0]
    assert int(session.stdouts[0]) == (os.geteuid() or STRANGER)

    mur("trace", "view", "--output", "trace.html")
    assert session.id in (project.folder / "trace.html").read_text()

    mur("beta", "enable", "topology")
    mur("topology", "--workdir", "workdir", "--output", "topology.html")
    page = (project.folder / "topology.html").read_text()
    assert "function layOut()" in page
    assert "1 session(s)" in page

    with Stack() as stack:
        project.env |= stack.env
        mur("observe", "up")
        assert "`mur observe` is running" in mur("doctor").stdout
        assert mur("observe", "status").stdout.count("ready") == 2
        assert stack.grafana_url in mur("observe", "open").stdout

    project.launcher[-1] = str(installed / "bin" / "python")
    modules = mur("-c", IMPORT_EVERYTHING).stdout.splitlines()
    assert len(modules) > 100
    assert all(Path(module).is_relative_to(installed) for module in modules)
