"""For each page with commands, what it takes for granted, and the stand-ins that it needs."""

import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import dataclass

from murmur.artifacts.authoring import build
from tests.manual.pages import PAGES, REPOSITORY, Page
from tests.prepare import TEST_IMAGE
from tests.support.engines import has_engine, require
from tests.support.github import GitHub
from tests.support.postgres import Postgres
from tests.support.project import Project, bash
from tests.support.providers import KEY, Anthropic
from tests.support.s3 import BUCKET, S3
from tests.support.servers import free_port
from tests.support.stack import Stack

FIX = "echo 'TOTAL = 3' > cart.py"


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


def readme(scene):
    (scene.project.folder / ".venv").symlink_to(sys.prefix)
    scene.substitutions["make demo"] = "mur demo"
    scene.project.env["TMPDIR"] = str(scene.project.home)
    scene.repository(scene.project.home / "my-project")
    scene.substitutions["pytest -q"] = "python3 cart.py"
    scene.model(bash(FIX), *["Fixed."] * 4)  # the last three are for the attempts


def a2a(scene):
    scene.project.scripted(["pong"], **scene.page.yaml_with("name: worker"))
    scene.held.callback(lambda: scene.project.mur("stop", "worker"))


def agents(scene):
    scene.repository("my-project")
    scene.project.env["ANTHROPIC_BASE_URL"] = scene.model()


def artifacts(scene):
    project = scene.project
    for block in (block for block in (*PAGES["extending.md"].blocks, *scene.page.blocks) if block.file):
        project.write(block.file, block.text)
    project.write("word-count/lib/words.py", "")
    project.write("skills/review/SKILL.md", "Read the diff twice.\n")
    project.write("murmur.yaml", {"name": "a", "version": "1", "artifacts": {"name": "word-count", "version": "1.2.0"}})
    archive = build(project.folder / "word-count", project.folder, print, bare_skill=False)
    github = scene.held.enter_context(closing(GitHub()))
    github.release("acme/tools", "v1.2.0", {archive.name: archive.read_bytes()})
    project.env["GITHUB_API_URL"] = github.url
    project.write(project.home / ".murmur/config.yaml", {"registry": {"sources": {"name": "a", "repo": "acme/tools"}}})


def attempts(scene):
    scene.project.write(scene.project.home / ".gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n")


def callers(scene):
    serve(scene)


def commits(scene):
    scene.project.scripted([bash(f"{FIX} && git commit -am Fix"), "Fixed."])
    scene.repository()


def context(scene):
    scene.project.scripted(context=scene.page.yaml_with("context:")["context"])
    scene.project.run()


def copies(scene):
    scene.project.scripted([bash(FIX), "Fixed."])
    scene.repository()
    scene.substitutions["/home/me/shop"] = str(scene.project.folder)


def evaluations(scene):
    scene.examples()
    if has_engine("bubblewrap"):  # forty containers would take a minute
        scene.project.use_engine("bubblewrap")


def install(scene):
    scene.stack()
    scene.project.mur("init")
    scene.substitutions |= {
        "my-agent": scene.project.folder.name,
        "/home/you": str(scene.project.home),
        "20.10.24+dfsg1 at unix:///var/run/docker.sock": "…",
        "murmur-sandbox:095f61c080fe2bb5": TEST_IMAGE,
    }


def network(scene):
    grants = {"network": {"allow": ["*.example.com"]}}
    scene.project.commands("for _ in 1 2 3; do curl https://cdn.example.org; done", capabilities=grants)


def observability(scene):
    stack = scene.stack()
    scene.substitutions["https://otlp.example.com"] = stack.otlp_url


def python(scene):
    """It starts from an empty folder."""


def replicas(scene):
    scene.capsule("reviewer", "pong", "pong again")
    url = scene.held.enter_context(closing(Postgres())).new_database()
    scene.substitutions["postgresql://mur:PASSWORD@db.example.com/mur"] = url
    scene.substitutions |= {"8081": str(free_port()), "8082": str(free_port())}


def remote_sandboxes(scene):
    port = free_port()
    scene.substitutions |= {"mur serve": f"mur serve --port {port}", "localhost:8080": f"localhost:{port}"}


def repositories(scene):
    place = "//packages.example.com/npm/"
    scene.project.write(scene.project.home / ".npmrc", f"registry=https:{place}\n{place}:_authToken=npm_token\n")
    scene.project.write("my-project/package.json", "{}")


def rigs(scene):
    ask = {"tool_calls": [{"name": "send_message", "input": {"peer": "worker", "text": "Add 1 to 100."}}]}
    url = scene.model(ask, bash("seq 100 | jq -s add"), "5050", "It is 5050.")
    scene.project.env["ANTHROPIC_API_KEY"] = KEY
    for member in ("lead", "worker"):
        manifest = (REPOSITORY / "examples/two-capsules" / member / "murmur.yaml").read_text()
        scene.project.write(f"{member}/murmur.yaml", manifest.replace("https://api.anthropic.com", url))


def running(scene):
    scene.project.scripted([bash("ls -d .", "echo $RANDOM$RANDOM"), "Done."])
    scene.project.write("task.md", "Look around.")
    scene.project.write("Makefile", "test:\n\ttrue\n")
    scene.held.callback(lambda: scene.project.mur("stop", "--all"))


def seals(scene):
    """It starts from an empty folder."""


def records(scene):
    serve(scene)
    scene.capsule("reviewer", "pong", lifecycle={"after_task": "exit"})
    (folder := scene.project.home / "s3").mkdir()
    scene.project.env |= scene.held.enter_context(S3(folder)).env
    ended = "timeout 60 sh -c 'until ls workdir/*/logs/caller.json; do sleep 0.1; done'"
    scene.substitutions |= {"acme-agents": BUCKET, '"Say pong."': f'"Say pong." && {ended}'}


def serve(scene):
    scene.capsule("reviewer", "pong")
    scene.capsule("triage", "pong")
    port = free_port()
    scene.substitutions |= {
        "mur serve": f"mur serve --port {port}",
        "localhost:8080": f"localhost:{port}",
        "TOKEN=…": "TOKEN=$(cut -d ' ' -f 2 tokens)",
    }


def topology(scene):
    scene.examples()
    scene.stack()


def trace_format(scene):
    scene.project.commands("false")


def traces(scene):
    """It starts from an empty folder."""


def undo(scene):
    scene.project.write("run.sh", "").chmod(0o644)
    scene.project.write(".gitignore", "__pycache__/\n")
    work = bash(FIX, "chmod 755 run.sh", "echo 'use nix' > .envrc", "python3 -c 'import cart'")
    scene.project.scripted([work, "Fixed."])
    scene.repository()
    scene.substitutions["/home/me/shop"] = str(scene.project.folder)


SCENES = {
    "README.md": readme,
    "a2a.md": a2a,
    "agents.md": agents,
    "artifacts.md": artifacts,
    "attempts.md": attempts,
    "callers.md": callers,
    "commits.md": commits,
    "context.md": context,
    "copies.md": copies,
    "evaluations.md": evaluations,
    "install.md": install,
    "network.md": network,
    "observability.md": observability,
    "python.md": python,
    "replicas.md": replicas,
    "remote-sandboxes.md": remote_sandboxes,
    "repositories.md": repositories,
    "rigs.md": rigs,
    "running.md": running,
    "seals.md": seals,
    "records.md": records,
    "serve.md": serve,
    "topology.md": topology,
    "trace-format.md": trace_format,
    "traces.md": traces,
    "undo.md": undo,
}
