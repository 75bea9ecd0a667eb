"""The scene of the README."""

from tests.manual.scenes.scene import FIX, scene_of
from tests.prepare import MANAGERS
from tests.support import packages
from tests.support.engines import require
from tests.support.project import bash
from tests.support.servers import Server, free_port


@scene_of("README.md")
def readme(scene):
    """A project with a failing test, which says nowhere that it needs pytest."""
    project, site = scene.project, scene.project.home / "site"
    require(any(MANAGERS.glob("wheels/pytest-*.whl")), "the wheels that `make test` downloads")
    packages.add_wheels(site, MANAGERS.glob("wheels/*.whl"))
    index = Server(packages.serving(site), None)
    scene.held.callback(index.close)
    project.env |= {"TMPDIR": str(project.home), "PIP_INDEX_URL": f"http://localhost:{index.port}/simple"}
    project.write(project.home / "my-project/test_cart.py", "import cart\ndef test_it(): assert cart.TOTAL == 3\n")
    scene.repository(project.home / "my-project")
    scene.substitutions["mur serve"] = f"mur serve --port {free_port()}"
    scene.model(bash(FIX), *["Fixed."] * 3)
