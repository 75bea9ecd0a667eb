"""What a page takes for granted, and the stand-ins that it needs."""

import shutil
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass

from tests.manual.pages import REPOSITORY, Page
from tests.support.engines import has_engine, require
from tests.support.project import Project
from tests.support.providers import KEY, Anthropic
from tests.support.stack import Stack

FIX = "echo 'TOTAL = 3' > cart.py"
SCENES = {}  # the function that sets each page's scene, by the page's name


def scene_of(*pages):
    def register(function):
        SCENES.update(dict.fromkeys(pages, function))
        return function

    return register


@dataclass
class Scene:
    """Each stand-in adds the substitutions that lead to it."""

    page: Page
    project: Project
    held: ExitStack
    substitutions: dict

    def model(self, *replies):
        url = self.held.enter_context(Anthropic(replies)).url
        self.substitutions |= {"mur init": f"mur init --endpoint {url}", "API_KEY=…": f"API_KEY={KEY}"}
        return url

    def stack(self):
        require(has_engine("docker"), "docker")
        stack = self.held.enter_context(Stack())
        self.project.env |= stack.env
        ports = {4318: stack.otlp_port, 3200: stack.tempo_port, 3000: stack.grafana_port}
        self.substitutions |= {f"localhost:{usual}": f"localhost:{port}" for usual, port in ports.items()}
        return stack

    def examples(self):
        shutil.copytree(REPOSITORY / "examples", self.project.folder / "examples", ignore=lambda *_: ["workdir"])

    def repository(self, folder="."):
        self.project.write(f"{folder}/cart.py", "TOTAL = 2\n")
        self.project.write(self.project.home / ".gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n")
        steps = "git init -b main && git add . && git commit -m Start"
        subprocess.run(steps, shell=True, cwd=self.project.folder / folder, env=self.project.env, check=True)

    def capsule(self, folder, *replies, **manifest):
        inner = Project(self.project.folder / folder, self.project.home)
        inner.scripted(replies, name=folder, **manifest)
