"""The scenes of the pages on running one agent."""

from tests.manual.scenes.scene import FIX, scene_of
from tests.prepare import TEST_IMAGE
from tests.support.project import bash
from tests.support.service_images import REDIS, require_service_images


@scene_of("start/install.md")
def install(scene):
    scene.stack()
    scene.project.mur("init")
    scene.substitutions |= {
        "my-agent": scene.project.folder.name,
        "/home/you": str(scene.project.home),
        "20.10.24+dfsg1 at unix:///var/run/docker.sock": "…",
        "murmur-sandbox:095f61c080fe2bb5": TEST_IMAGE,
    }


@scene_of("start/first-run.md")
def first_run(scene):
    scene.substitutions["/home/me"] = str(scene.project.folder)


@scene_of("guides/agents.md")
def agents(scene):
    scene.repository("my-project")
    scene.project.env["ANTHROPIC_BASE_URL"] = scene.model()


@scene_of("guides/changes.md")
def changes(scene):
    scene.project.write("run.sh", "").chmod(0o644)
    scene.project.write(".gitignore", "__pycache__/\n")
    work = bash(FIX, "chmod 755 run.sh", "echo 'use nix' > .envrc", "python3 -c 'import cart'")
    scene.project.scripted([work, "Fixed."])
    scene.repository()
    scene.substitutions["/home/me/shop"] = str(scene.project.folder)


@scene_of("guides/images.md")
def images(scene):
    scene.project.use_engine("docker")
    scene.substitutions["debian:12"] = TEST_IMAGE


@scene_of("guides/network.md")
def network(scene):
    grants = scene.page.yaml_with("*.example.com")
    scene.project.commands("for _ in 1 2 3; do curl https://cdn.example.org; done", **grants)


@scene_of("guides/repositories.md")
def repositories(scene):
    place = "//packages.example.com/npm/"
    scene.project.write(scene.project.home / ".npmrc", f"registry=https:{place}\n{place}:_authToken=npm_token\n")
    scene.project.write("my-project/package.json", "{}")
    scene.capsule("shop", bash(f"{FIX} && git commit -am Fix"), "Fixed.")
    scene.repository("shop")


@scene_of("guides/running.md")
def running(scene):
    scene.project.scripted([bash("ls -d .", "echo $RANDOM$RANDOM"), "Done."], trace=None)
    scene.project.write("task.md", "Look around.")
    scene.project.write("Makefile", "test:\n\ttrue\n")
    scene.held.callback(lambda: scene.project.mur("stop", "--all"))


@scene_of("guides/services.md")
def services(scene):
    scene.project.use_engine("docker")
    require_service_images()
    manifest = scene.page.yaml_with("redis:7")
    manifest["sandbox"]["services"]["cache"]["image"] = REDIS
    scene.project.scripted(**manifest)
    scene.substitutions["redis:7"] = REDIS


@scene_of("reference/copies.md", "reference/git.md")
def repository(scene):
    scene.repository()


@scene_of("reference/upkeep.md")
def upkeep(scene):
    scene.stack()
    (scene.project.home / ".murmur").mkdir(exist_ok=True)
