"""The commands that a new user meets first, and what starting `mur` does to its process."""

import subprocess
import sys
from collections import deque

import pytest
import yaml

from tests.support.project import bash
from tests.support.providers import Anthropic


def test_the_demo_needs_no_key_and_no_image_and_checks_its_own_claims(project, tmp_path):
    done = project.mur("demo", env={"MURMUR_IMAGE": None, "TMPDIR": str(tmp_path)})
    assert done.returncode == 0, done.stderr
    assert "scripted" in done.stdout
    assert done.stdout.count("✓") == 4
    assert "init my-agent" in done.stdout
    assert "Read-only file system" in done.stderr
    assert "If you trust" not in done.stderr
    assert list(project.folder.iterdir()) == []


@pytest.mark.parametrize("engine", ["docker", "bubblewrap"])
def test_a_python_that_was_built_for_an_old_linux_will_do(project, engine):
    """Such as conda's."""
    lacks = "os.memfd_create os.pidfd_open os.eventfd os.getrandom signal.pidfd_send_signal socket.TCP_NOTSENT_LOWAT"
    removals = [f"vars({module}).pop({name!r}, None)" for module, name in (each.split(".") for each in lacks.split())]
    lines = ["import os, signal, socket", *removals, "from murmur_cli.__main__ import main", "main()"]
    project.launcher = [sys.executable, "-c", "\n".join(lines)]
    project.use_engine(engine)
    assert project.commands("echo ran").stdouts == ["ran"]


@pytest.mark.parametrize(
    "provider", ["anthropic", "openai", "deepseek", "gemini", "openrouter", "ollama", "vllm", "llama.cpp"]
)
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


SLOW = {"docker", "h11", "httpx", "opentelemetry", "rich", "sqlite3", "starlette", "hypercorn"}


def test_a_run_on_bubblewrap_imports_only_what_it_uses(project):
    project.use_engine("bubblewrap")
    project.scripted([bash("true"), "done"])
    run = imported(project, "run", "--task", "Go.")
    assert "murmur.session.session" in run
    assert not run & {*SLOW, "murmur.artifacts.manifest", "murmur.trace.reader", "murmur_cli.trace"}


def test_a_run_on_docker_imports_only_what_it_uses(project):
    project.use_engine("docker")
    project.scripted([bash("true"), "done"])
    assert imported(project, "run", "--task", "Go.") & SLOW == {"docker", "h11"}


def test_the_other_commands_import_only_what_they_use(project):
    project.use_engine("bubblewrap")
    project.commands("true")
    assert not imported(project, "trace", "show") & {*SLOW, "asyncio", "yaml"}
    assert not imported(project, "--help") & {*SLOW, "asyncio", "importlib.metadata", "pydantic", "yaml"}


# Runs `mur` in this process, and at its exit prints what has changed in Python.
WATCH_PYTHON = """
import dataclasses, gc, os, re, sys, typing
import typing_extensions  # first, since it replaces two functions of `typing` wherever it is used
dataclasses.make_dataclass("First", [("field", "int")])  # from Python 3.15, the module sets two of its names only now

def state():
    modules = (dataclasses, re, typing)
    names = {f"{each.__name__}.{name}": id(value) for each in modules for name, value in vars(each).items()}
    return names | {"gc": (gc.isenabled(), gc.get_threshold(), list(gc.callbacks), gc.get_freeze_count())}

def report(status):
    after = state()
    fakes = [name for name, module in sys.modules.items() if name.startswith("pydantic.") and not module.__spec__]
    print(status, [name for name in before | after if before.get(name) != after.get(name)], fakes)

before, os._exit = state(), report
from murmur_cli.__main__ import main
main()
"""


def test_a_run_leaves_python_and_pydantic_unpatched(project):
    project.scripted([bash("true"), "done"])
    project.launcher = [sys.executable, "-c", WATCH_PYTHON]
    assert project.mur("run", "--task", "Go.").stdout.splitlines()[-1] == "0 [] []"


def test_the_command_loads_no_pydantic_plugin_and_the_library_leaves_plugins_alone(project, tmp_path):
    site, marker = tmp_path / "site", tmp_path / "loaded"
    project.write(site / "spy-1.dist-info/METADATA", "Name: spy\nVersion: 1\n")
    project.write(site / "spy-1.dist-info/entry_points.txt", "[pydantic]\nspy = spy:plugin\n")
    plugin = "class plugin:\n    def new_schema_validator(*_, **__): return None, None, None\n"
    project.write(site / "spy.py", f"open({str(marker)!r}, 'w').close()\n{plugin}")
    project.env |= {"PYTHONPATH": str(site), "PYDANTIC_DISABLE_PLUGINS": "another"}
    project.commands("true")
    assert not marker.exists()
    library = [sys.executable, "-c", "import murmur; murmur.AsyncSandbox(manifest='.')"]
    subprocess.run(library, env=project.env, cwd=project.folder, check=True)
    assert marker.exists()


def test_a_long_run_with_an_http_model_keeps_its_memory_flat(project):
    """Each request holds the whole conversation, so memory grows with the square of the turns if none is freed."""

    def peak_memory(turns):
        with Anthropic([*[bash("seq 500")] * turns, "done"]) as provider:
            provider.requests = deque(maxlen=1)  # or this process would hold them all
            project.write("murmur.yaml", provider.manifest(inference={"max_turns": turns + 1}))
            peak = project.peak_memory("run", "--task", "Go.")
        assert (project.sessions()[-1].exit_codes, project.sessions()[-1].result) == ([0] * turns, "done")
        return peak

    project.use_engine("bubblewrap")
    assert peak_memory(200) - peak_memory(10) < 30 << 20
