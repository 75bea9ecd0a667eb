"""The scenes of the pages on models, tools, traces and testing."""

from contextlib import closing

from murmur.artifacts.authoring import build
from tests.manual.pages import PAGES, REPOSITORY
from tests.manual.scenes.scene import scene_of
from tests.support.engines import has_engine
from tests.support.github import GitHub
from tests.support.project import bash
from tests.support.providers import KEY
from tests.support.servers import free_port


@scene_of("guides/a2a.md")
def a2a(scene):
    scene.substitutions["52222"] = str(free_port())
    scene.held.callback(lambda: scene.project.mur("stop", "worker"))


@scene_of("guides/artifacts.md")
def artifacts(scene):
    project = scene.project
    for block in (block for block in (*PAGES["guides/extending.md"].blocks, *scene.page.blocks) if block.file):
        project.write(block.file, block.text)
    project.write("word-count/lib/words.py", "")
    project.write("skills/review/SKILL.md", "Read the diff twice.\n")
    project.write("murmur.yaml", {"name": "a", "version": "1"} | scene.page.yaml_with("artifacts:"))
    archive = build(project.folder / "word-count", project.folder, print, bare_skill=False)
    github = scene.held.enter_context(closing(GitHub()))
    github.release("acme/tools", "v1.2.0", {archive.name: archive.read_bytes()})
    project.env["GITHUB_API_URL"] = github.url
    project.write(project.home / ".murmur/config.yaml", {"registry": {"sources": {"name": "a", "repo": "acme/tools"}}})


@scene_of("guides/attempts.md")
def attempts(scene):
    scene.project.write(scene.project.home / ".gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n")


@scene_of("guides/evaluations.md")
def evaluations(scene):
    scene.examples()
    if has_engine("bubblewrap"):  # forty containers would take a minute
        scene.project.use_engine("bubblewrap")


@scene_of("guides/extending.md")
def extending(scene):
    skill = next(block for block in scene.page.blocks if block.language == "markdown")
    scene.project.write("skills/commits/SKILL.md", skill.text)


@scene_of("guides/models.md")
def models(scene):
    scene.model("Hello.")


@scene_of("guides/observability.md")
def observability(scene):
    scene.examples()
    scene.substitutions["https://otlp.example.com"] = scene.stack().otlp_url


@scene_of("reference/observability.md")
def sending_later(scene):
    scene.stack()
    scene.project.commands("true")
    assert scene.project.mur("observe", "up").returncode == 0


@scene_of("guides/rigs.md")
def rigs(scene):
    ask = {"tool_calls": [{"name": "send_message", "input": {"peer": "worker", "text": "Add 1 to 100."}}]}
    url = scene.model(ask, bash("seq 100 | jq -s add"), "5050", "It is 5050.")
    scene.project.env["ANTHROPIC_API_KEY"] = KEY
    for member in ("lead", "worker"):
        manifest = (REPOSITORY / "examples/two-capsules" / member / "murmur.yaml").read_text()
        scene.project.write(f"{member}/murmur.yaml", manifest.replace("https://api.anthropic.com", url))


@scene_of("reference/trace-format.md", "reference/traces.md")
def one_session(scene):
    scene.project.commands("false")


@scene_of("guides/context.md", "guides/traces.md")
def empty_folder(scene):
    """The page gives every file."""
