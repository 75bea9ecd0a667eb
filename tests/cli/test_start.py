"""The commands that a new user meets first."""

import pytest
import yaml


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
