import os

import pytest

from tests.serve.conftest import server  # noqa: F401
from tests.support.engines import has_engine
from tests.support.project import Project


@pytest.fixture
def engine():
    """The cheaper one, for a test that does not name its own. MURMUR_ENGINE=docker puts those on Docker."""
    return os.environ.get("MURMUR_ENGINE") or ("bubblewrap" if has_engine("bubblewrap") else "docker")


@pytest.fixture
def project(engine, tmp_path):
    project = Project(tmp_path / "project", tmp_path / "home")
    project.use_engine(engine)
    # No agent of this machine's own is to be found, and none is to be fetched.
    folders = project.env["PATH"].split(os.pathsep)
    project.env["PATH"] = os.pathsep.join(_without_agents(folder, project.home) for folder in folders)
    project.env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1"}
    yield project
    project.close()


def _without_agents(folder, home):
    """The folder, or if it has an agent, one with links to all else in it."""
    agents = {"claude", "codex"}
    if not any(os.path.lexists(os.path.join(folder, name)) for name in agents):
        return folder
    others = home / "path" / folder.lstrip("/")
    others.mkdir(parents=True, exist_ok=True)
    for name in set(os.listdir(folder)) - agents - set(os.listdir(others)):
        (others / name).symlink_to(os.path.join(folder, name))
    return str(others)
