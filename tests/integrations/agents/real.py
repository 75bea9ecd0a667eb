"""The real agents: how a project gets each, and how a stand-in's model has each run a command."""

import json
import os
import subprocess
from dataclasses import dataclass

from murmur.agent.external.presets import PRESETS
from tests.prepare import mini_folder, python_version, wheel_folder
from tests.support.project import merged
from tests.support.providers import KEY, Answer, Anthropic, OpenAi, Responses

MINI_MOUNT = "/opt/mini"


@dataclass(frozen=True)
class Tokens:
    given: int  # with those that were cached
    cached: int
    written: int


class Preset:
    """What Claude Code and Codex have in common."""

    @property
    def folder(self):
        return wheel_folder(self.name) / "installed" / PRESETS[self.name].wheel.folder

    @property
    def program(self):
        return self.folder / PRESETS[self.name].wheel.program

    def put_on_path(self, project):
        folder = project.home / "bin"
        folder.mkdir(exist_ok=True)
        (folder / self.name).symlink_to(self.program.resolve(strict=True))
        project.env["PATH"] = f"{folder}{os.pathsep}{project.env['PATH']}"

    def install(self, project):
        """Returns the agent's part of a manifest."""
        self.put_on_path(project)
        return {"agent": self.name}

    def answer(self, text):
        return Answer(text, reasoning="That is all.")

    def __repr__(self):
        return self.name


class Claude(Preset):
    name, api, tool = "claude", Anthropic, "Bash"

    def run(self, command):
        return Answer("I will run it.", [{"name": "Bash", "input": {"command": command}}], reasoning="A command.")

    def variables(self, provider):
        return {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": provider.url}

    def served(self, usage):
        cached = usage["cache_read_input_tokens"]
        given = usage["input_tokens"] + cached + usage["cache_creation_input_tokens"]
        return Tokens(given, cached, usage["output_tokens"])


class Codex(Preset):
    name, api, tool = "codex", Responses, "exec"

    def script(self, source):
        return Answer("I will run it.", [{"name": "exec", "input": source}], reasoning="A command.")

    def run(self, command):
        return self.script(f"text(await tools.exec_command({json.dumps({'cmd': command, 'yield_time_ms': 30000})}))")

    def variables(self, provider):
        return {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{provider.url}/v1"}

    def served(self, usage):
        return Tokens(usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"], usage["output_tokens"])


class MiniSweAgent:
    """It has no preset, so it is an `agent.command`."""

    name, api, tool = "mini", OpenAi, "bash"

    def install(self, project):
        folder = mini_folder(python_version(project.env["MURMUR_ENGINE"]))
        command = ["python3", "-m", "minisweagent", "--yolo", "--exit-immediately", "--model=openai/{model}"]
        variables = {"PYTHONPATH": MINI_MOUNT, "MSWEA_CONFIGURED": "true", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        variables["MSWEA_COST_TRACKING"] = "ignore_errors"  # it fails to price a reply with this LiteLLM
        return {
            "agent": {"command": [*command, "--task={task}"], "answer": "reply"},
            "inference": {"model": "gpt-4.1"},
            "sandbox": {"mounts": [{"source": str(folder), "target": MINI_MOUNT}], "env": variables},
        }

    def run(self, command, text="I will run it."):
        return Answer(text, [{"name": "bash", "input": {"command": command}}])

    def answer(self, text):
        return self.run("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT", text)

    def served(self, usage):
        return Tokens(
            usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"], usage["completion_tokens"]
        )

    def __repr__(self):
        return self.name


CLAUDE, CODEX, MINI = Claude(), Codex(), MiniSweAgent()


def manifest(provider, *parts):
    """A capsule whose agent calls this stand-in, with a model of its own choice. `parts` are laid over it."""
    whole = provider.manifest(inference={"model": None}, capabilities=None)
    for part in parts:
        whole = merged(whole, part)
    return whole


def recorded_tokens(session):
    return [Tokens(e["input_tokens"], e["cached_tokens"], e["output_tokens"]) for e in session.events("inference")]


def git(project, *arguments, folder="repo"):
    done = subprocess.run(["git", "-C", folder, *arguments], cwd=project.folder, env=project.env, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode().strip()


def write_repository(project, folder="repo"):
    """With one commit, whose add.py subtracts."""
    (project.home / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.test\n")
    project.write(f"{folder}/add.py", "def add(a, b):\n    return a - b\n")
    for step in (["init"], ["add", "add.py"], ["commit", "-m", "Start"]):
        git(project, *step, folder=folder)
    return project.folder / folder
