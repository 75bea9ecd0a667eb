"""The scenes of the pages on models, tools, traces and testing."""

from contextlib import closing

from murmur.artifacts.authoring import build
from tests.manual.pages import PAGES, REPOSITORY
from tests.manual.scenes.scene import scene_of
from tests.support.engines import has_engine
from tests.support.github import GitHub
from tests.support.project import bash
from tests.support.providers import KEY


@scene_of("a2a.md")
def a2a(scene):
    scene.project.scripted(["pong"], **scene.page.yaml_with("name: worker"))
    scene.held.callback(lambda: scene.project.mur("stop", "worker"))


@scene_of("artifacts.md")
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


@scene_of("attempts.md")
def attempts(scene):
    scene.project.write(scene.project.home / ".gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n")


@scene_of("context.md")
def context(scene):
    scene.project.scripted(context=scene.page.yaml_with("context:")["context"])
    scene.project.run()


@scene_of("evaluations.md")
def evaluations(scene):
    scene.examples()
    if has_engine("bubblewrap"):  # forty containers would take a minute
        scene.project.use_engine("bubblewrap")


@scene_of("observability.md")
def observability(scene):
    stack = scene.stack()
    scene.substitutions["https://otlp.example.com"] = stack.otlp_url


@scene_of("rigs.md")
def rigs(scene):
    ask = {"tool_calls": [{"name": "send_message", "input": {"peer": "worker", "text": "Add 1 to 100."}}]}
    url = scene.model(ask, bash("seq 100 | jq -s add"), "5050", "It is 5050.")
    scene.project.env["ANTHROPIC_API_KEY"] = KEY
    for member in ("lead", "worker"):
        manifest = (REPOSITORY / "examples/two-capsules" / member / "murmur.yaml").read_text()
        scene.project.write(f"{member}/murmur.yaml", manifest.replace("https://api.anthropic.com", url))


@scene_of("seals.md")
def seals(scene):
    """It starts from an empty folder."""


@scene_of("topology.md")
def topology(scene):
    scene.examples()
    scene.stack()


@scene_of("trace-format.md")
def trace_format(scene):
    scene.project.commands("false")


@scene_of("traces.md")
def traces(scene):
    """It starts from an empty folder."""
