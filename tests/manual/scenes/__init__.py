"""A scene for each page that has commands."""

from tests.manual.scenes import one_agent, readme, serving, testing
from tests.manual.scenes.scene import SCENES, Scene

__all__ = ["SCENES", "Scene", "one_agent", "readme", "serving", "testing"]
