"""The scenes of the README."""

import sys

from tests.manual.scenes.scene import FIX, scene_of
from tests.support.project import bash


@scene_of("README.md")
def readme(scene):
    (scene.project.folder / ".venv").symlink_to(sys.prefix)
    scene.substitutions["make demo"] = "mur demo"
    scene.project.env["TMPDIR"] = str(scene.project.home)
    scene.repository(scene.project.home / "my-project")
    scene.substitutions["pytest -q"] = "python3 cart.py"
    scene.model(bash(FIX), *["Fixed."] * 4)  # the last three are for the attempts
