"""The commands that a new user meets first."""

import os
import subprocess
import sys

import pytest
import yaml

from murmur.engines.docker.daemon import Daemon
from tests.support.engines import has_engine
from tests.support.project import bash


def test_the_demo_needs_no_key_and_no_image_and_checks_its_own_claims(project, tmp_path):
    done = project.mur("demo", env={"MURMUR_IMAGE": None, "TMPDIR": str(tmp_path)})
    assert done.returncode == 0, done.stderr
    assert "scripted" in done.stdout
    assert done.stdout.count("✓") == 4
    assert "init my-agent" in done.stdout
    assert "Read-only file system" in done.stderr
    assert list(project.folder.iterdir()) == []


@pytest.mark.parametrize("provider", ["anthropic", "openai", "deepseek", "ollama", "vllm", "llama.cpp"])
def test_init_writes_a_manifest_with_nothing_to_warn_of(project, provider):
    assert project.mur("init", "my: agent", "--provider", provider).returncode == 0
    done = project.mur("validate", "my: agent", env={f"{provider.upper()}_API_KEY": "key"})
    assert (done.returncode, done.stderr) == (0, "")
    assert yaml.safe_load((project.folder / "my: agent/murmur.yaml").read_text())["name"] == "my: agent"


def test_init_never_overwrites(project):
    manifest = project.write("murmur.yaml", "mine")
    done = project.mur("init")
    assert done.returncode == 1
    assert "murmur.yaml already exists" in done.stderr
    assert manifest.read_text() == "mine"


def test_a_run_with_no_key_names_the_variable(project):
    project.mur("init")
    done = project.mur("run", "--task", "Go.")
    assert (done.returncode, done.stdout) == (1, "")
    assert "inference.api_key: the variable ANTHROPIC_API_KEY is not set\n  hint: export" in done.stderr


def imported(project, *arguments, **env):
    done = project.mur(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1", **env})
    assert done.returncode == 0, done.stderr
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_a_command_imports_only_what_it_uses(project):
    project.use_engine("bubblewrap")
    project.scripted([bash("true"), "done"])
    slow = {"docker", "h11", "httpx", "importlib.metadata", "opentelemetry", "rich", "sqlite3", "starlette", "uvicorn"}
    run = imported(project, "run", "--task", "Go.")
    assert "murmur.session.session" in run
    assert not run & {*slow, "murmur.artifacts.manifest", "murmur.trace.reader", "murmur_cli.trace"}
    if has_engine("docker") and not os.environ.get("DOCKER_HOST", "").startswith("tcp"):
        on_docker = imported(
            project, "run", "--task", "Go.", "--engine", "docker", DOCKER_HOST=Daemon.connect().address
        )
        assert on_docker & {*slow, "requests"} == {"h11"}
    assert not imported(project, "trace", "show") & {*slow, "asyncio", "yaml"}
    assert not imported(project, "--help") & {*slow, "asyncio", "pydantic", "yaml"}


def test_a_start_collects_no_garbage_and_compiles_few_methods_and_then_python_is_as_usual():
    program = """
import copy, gc, pickle, re, sys
from murmur_cli.startup import hasten
usual, compiled = gc.get_threshold(), []
hasten()
sys.addaudithook(lambda event, facts: event == "compile" and b"__create_fn__" in facts[0] and compiled.append(1))
from murmur.session.launch import LaunchOptions
assert gc.get_threshold() != usual and gc.get_count()[0] > usual[0]
assert len(compiled) < 50 or sys.version_info >= (3, 13), len(compiled)
assert LaunchOptions("a") == LaunchOptions(task="a") != LaunchOptions("b")
pattern = re.compile("b+")
assert not vars(pattern).keys() & {"sub", "pattern"}
assert re.sub(pattern, "", "abba") == pattern.sub("", "abba") == copy.deepcopy(pattern).sub("", "abba") == "aa"
assert copy.copy(pattern) == pickle.loads(pickle.dumps(pattern)) == copy.deepcopy(pattern)
assert type((lambda: re.compile("b+"))()) is re.Pattern
kept = [[] for _ in range(gc.get_threshold()[0])]
assert gc.get_threshold() == usual
"""
    subprocess.run([sys.executable, "-c", program], check=True)
