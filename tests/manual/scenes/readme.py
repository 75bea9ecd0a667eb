"""The scene of the README."""

from tests.manual.scenes.scene import FIX, scene_of
from tests.support.project import bash
from tests.support.servers import free_port


@scene_of("README.md")
def readme(scene):
    scene.project.env["TMPDIR"] = str(scene.project.home)
    scene.repository(scene.project.home / "my-project")
    scene.substitutions |= {"pytest -q": "python3 cart.py", "mur serve": f"mur serve --port {free_port()}"}
    scene.model(bash(FIX), *["Fixed."] * 3)
