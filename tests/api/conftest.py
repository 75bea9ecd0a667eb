"""The Python API. Each test that asks for `box`, `open_box` or `python` runs once on each engine.

It runs once more through `mur serve --sandboxes`, unless it is `local_only`.
"""

import json
import sys
from contextlib import ExitStack

import pytest

from murmur import Sandbox
from tests.contract.conftest import ENGINES, project, user  # noqa: F401
from tests.support.project import Recorded

SERVED = "bubblewrap-served"
local_only = pytest.mark.parametrize("engine", ENGINES)
on_one_engine = pytest.mark.parametrize("engine", ["bubblewrap", SERVED], indirect=True)


@pytest.fixture(params=[*ENGINES, SERVED])
def engine(request):
    return request.param.partition("-")[0]


@pytest.fixture
def where(request):
    """The arguments that put a sandbox on the server, if the test is to."""
    if not request.node.callspec.params["engine"].endswith("-served"):
        return {}
    is_docker = request.getfixturevalue("engine") == "docker"
    return request.getfixturevalue("sandbox_server").arguments("root" if is_docker else "plain")


@pytest.fixture
def serve(request, serve, where):
    """On a server, a sandbox can be allowed only the ports that its template lists."""
    return request.getfixturevalue("sandbox_server").listed_servers(request) if where else serve


@pytest.fixture
def shared_disk(engine, where):
    if engine == "kubernetes" or where:
        pytest.skip("the sandbox shares no disk with the host")


@pytest.fixture
def open_box(in_project, where):
    """Starts sandboxes that end with the test."""
    with ExitStack() as held:
        yield lambda **arguments: held.enter_context(Sandbox(**where, **arguments))


@pytest.fixture
def box(open_box):
    return open_box()


@pytest.fixture
def python(project, where):  # noqa: F811
    """The project, with `mur` and `start` running a Python program in place of the command.

    The program finds the arguments of `where` in the variable WHERE, as JSON.
    """
    project.launcher = [sys.executable, "-W", "error", "-c"]
    project.env["WHERE"] = json.dumps(where)
    return project


def recorded(box):
    return Recorded(box.trace.parent)
