"""The scenes of the pages on running one agent."""

from tests.manual.scenes.scene import FIX, scene_of
from tests.prepare import TEST_IMAGE
from tests.support.project import bash


@scene_of("agents.md")
def agents(scene):
    scene.repository("my-project")
    scene.project.env["ANTHROPIC_BASE_URL"] = scene.model()


@scene_of("commits.md")
def commits(scene):
    scene.project.scripted([bash(f"{FIX} && git commit -am Fix"), "Fixed."])
    scene.repository()


@scene_of("copies.md")
def copies(scene):
    scene.project.scripted([bash(FIX), "Fixed."])
    scene.repository()
    scene.substitutions["/home/me/shop"] = str(scene.project.folder)


@scene_of("install.md")
def install(scene):
    scene.stack()
    scene.project.mur("init")
    scene.substitutions |= {
        "my-agent": scene.project.folder.name,
        "/home/you": str(scene.project.home),
        "20.10.24+dfsg1 at unix:///var/run/docker.sock": "…",
        "murmur-sandbox:095f61c080fe2bb5": TEST_IMAGE,
    }


@scene_of("network.md")
def network(scene):
    grants = {"network": {"allow": ["*.example.com"]}}
    scene.project.commands("for _ in 1 2 3; do curl https://cdn.example.org; done", capabilities=grants)


@scene_of("repositories.md")
def repositories(scene):
    place = "//packages.example.com/npm/"
    scene.project.write(scene.project.home / ".npmrc", f"registry=https:{place}\n{place}:_authToken=npm_token\n")
    scene.project.write("my-project/package.json", "{}")


@scene_of("running.md")
def running(scene):
    scene.project.scripted([bash("ls -d .", "echo $RANDOM$RANDOM"), "Done."])
    scene.project.write("task.md", "Look around.")
    scene.project.write("Makefile", "test:\n\ttrue\n")
    scene.held.callback(lambda: scene.project.mur("stop", "--all"))


@scene_of("undo.md")
def undo(scene):
    scene.project.write("run.sh", "").chmod(0o644)
    scene.project.write(".gitignore", "__pycache__/\n")
    work = bash(FIX, "chmod 755 run.sh", "echo 'use nix' > .envrc", "python3 -c 'import cart'")
    scene.project.scripted([work, "Fixed."])
    scene.repository()
    scene.substitutions["/home/me/shop"] = str(scene.project.folder)
