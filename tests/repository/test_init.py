"""What `mur init` makes of the settings that real projects have."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml
from uv import find_uv_bin

from tests.support.folders import git
from tests.support.providers import KEY, Anthropic

APP = '[project]\nname = "app"\nversion = "1"\n'
MIRROR = {"PIP_INDEX_URL": "https://mirror.test/simple", "npm_config_registry": "https://mirror.test/npm/"}


def initialized(project, files, **env):
    """The `sandbox` section that `mur init` writes for these files, and its warnings."""
    for name, content in files.items():
        project.write(name, content)
    done = project.mur("init", env=MIRROR | env)
    assert done.returncode == 0, done.stderr
    written = (project.folder / "murmur.yaml").read_text()
    assert "s3cret" not in written + done.stdout + done.stderr
    return yaml.safe_load(written)["sandbox"], done.stderr


def hosts_of(sandbox):
    return {name: secret.get("hosts") for name, secret in sandbox["secrets"].items()}


@pytest.mark.parametrize(
    ("settings", "hosts"),
    [
        ({"PIP_INDEX_URL": "https://ci:s3cret@own.test:8443/simple"}, ["own.test:8443"]),
        ({"PIP_INDEX_URL": "http://ci:s3cret@own.test/simple"}, None),
        ({"PIP_INDEX_URL": "https://ci:s3cret@own.test/simple", "PIP_TRUSTED_HOST": "own.test"}, None),
    ],
)
def test_a_token_stays_outside_wherever_the_gate_can_put_it_in(project, settings, hosts):
    sandbox, warnings = initialized(project, {"requirements.txt": "greeting"}, **settings)
    assert hosts_of(sandbox) == {"PIP_INDEX_URL": hosts}
    assert ("install scripts can read PIP_INDEX_URL" in warnings) == (not hosts)


def test_workspaces_get_volumes_and_no_token_of_npms_is_copied(project, tmp_path):
    project.write("package.json", json.dumps({"workspaces": ["packages/*", "../outside", "."]}))
    for name in ("packages/a, b", "../outside"):
        project.write(f"{name}/package.json", "{}")
    project.write(".npmrc", "@own:registry=https://own.test/${OWN}/\n//files.test/p/7/:_authToken=${FILES}\n")
    users = """registry = https://all.test/${ALL}/npm/
        @git:registry=https://files.test/npm/
        //all.test/:username=ada
        //all.test/:_password="czNjcmV0"
        //unused.test/:_authToken=s3cret
        ; //files.test/:_authToken=s3cret"""
    project.write(project.home / ".npmrc", users)
    done = project.mur("init", env={"OWN": "s3cret", "ALL": "s3cret", "FILES": "s3cret"})
    written = (project.folder / "murmur.yaml").read_text()
    assert not [token for token in ("s3cret", "czNjcmV0") if token in written + done.stdout + done.stderr]
    sandbox = yaml.safe_load(written)["sandbox"]
    assert sandbox["volumes"] == ["node_modules", "packages/a, b/node_modules"]
    assert set(sandbox["setup"]["allow"]) == {f"https://{name}.test" for name in ("own", "all", "files")}
    assert hosts_of(sandbox) == {"OWN": None, "ALL": None, "FILES": ["files.test"], "NPM_TOKEN": ["all.test"]}

    # As in the sandbox, which has the project's .npmrc and not the user's.
    quiet, install, _ = sandbox["setup"]["run"]
    asking = install.replace("npm install", "npm config list --json")
    env = project.env | {"HOME": str(tmp_path)} | {name: name.lower() for name in sandbox["secrets"]}
    seen = json.loads(subprocess.check_output(f"{quiet}; {asking}", shell=True, cwd=project.folder, env=env))
    assert (seen["registry"], seen["@own:registry"]) == ("https://all.test/all/npm/", "https://own.test/own/")
    assert seen["update-notifier"] is False
    assert "npm_config_//all.test/:username=ada" in install


def test_untracked_env_files_are_hidden_from_the_agent_in_any_kind_of_project(project):
    project.write(".env.test", "shared")
    git(project.folder, "init", "add .", "commit -m Start")
    sandbox, _ = initialized(project, dict.fromkeys([".env", ".env.local", "web/.env.[prod]"], "WORD=s3cret"))
    assert len(sandbox["hide"]) == 2
    session = project.commands("cat .env* web/.env*", sandbox=sandbox, arguments=["--workdir", "."])
    assert session.stdouts == ["shared"]


@pytest.mark.parametrize(
    ("files", "tool", "install"),
    [
        ({"pyproject.toml": APP + "[tool.uv]\npackage = false"}, " uv)", "uv sync --all-packages"),
        ({"pyproject.toml": APP + "[tool.poetry]", "uv.lock": ""}, " uv)", "--frozen"),
        ({"pyproject.toml": APP + "[tool.uv]\nrequired-version = '0.9.1'"}, "uv==0.9.1", "--all-packages"),
        ({"pyproject.toml": APP + "[tool.uv.pip]", "requirements.txt": ""}, "venv", "-r requirements.txt"),
        ({"pyproject.toml": APP, "poetry.lock": ""}, " poetry)", "--no-root"),
        ({"package.json": '{"packageManager": "pnpm@9.1.0+sha1.0a"}', "yarn.lock": ""}, "pnpm@9.1.0 ", "--no-lockfile"),
        ({"package.json": "{}", "pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "pnpm@8 ", "--frozen-lockfile"),
        ({"package.json": "{}", "yarn.lock": "__metadata:\n  version: 6"}, "cli-dist@3 ", "--immutable"),
        ({"package.json": '{"packageManager": "yarn@$(id)"}'}, "yarn@1 ", "--pure-lockfile"),
        ({"package.json": '{"packageManager": "npm@10.0.0"}', "yarn.lock": ""}, "npmrc", "npm install"),
    ],
)
def test_the_tool_and_its_version_are_those_that_the_project_uses(project, files, tool, install):
    *before, last = initialized(project, files)[0]["setup"]["run"]
    assert tool in "\n".join(before)
    assert install in last


@pytest.mark.parametrize(
    ("files", "installed"),
    [
        ({"test_app.py": ""}, ["pytest"]),
        ({"requirements.txt": "greeting", "tests/unit/app_test.py": ""}, ["requirements.txt", "pytest"]),
        ({"requirements.txt": "greeting"}, ["requirements.txt"]),
    ],
)
def test_a_project_with_tests_gets_pytest_though_it_lists_it_nowhere(project, files, installed):
    """In a command of its own: beside requirements with hashes, pip would refuse it."""
    _, *installs = initialized(project, files)[0]["setup"]["run"]
    assert [line.split()[-1] for line in installs] == installed


def test_the_model_is_where_the_users_own_variable_says(project):
    with Anthropic(["Here."]) as provider:
        project.env |= {"ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_API_KEY": KEY}
        assert "ANTHROPIC_BASE_URL" in project.mur("init").stdout
        assert project.run().result == "Here."


@pytest.mark.parametrize("key", ["made-up", None])
def test_it_asks_only_for_a_key_that_is_not_set(project, key):
    assert ("export ANTHROPIC_API_KEY" in project.mur("init", env={"ANTHROPIC_API_KEY": key}).stdout) == (not key)


def test_uvs_own_indexes_come_before_pips_and_no_credential_is_copied(project):
    users = '[[index]]\nurl = "https://ci:s3cret@users.test/simple"\ndefault = true'
    files = {
        project.home / ".config/uv/uv.toml": users,
        "pyproject.toml": APP + '[[tool.uv.index]]\nname = "in-house"\nurl = "https://own.test/simple"',
        "uv.lock": '[[package]]\nsource = {git = "https://git.test/a"}\nwheels = [{url = "https://files.test/a.whl"}]',
    }
    sandbox, _ = initialized(project, files, UV_INDEX="more=https://more.test/", UV_INDEX_IN_HOUSE_PASSWORD="s3cret")
    hosts = ("own", "git", "files", "users", "more", "mirror")
    assert set(sandbox["setup"]["allow"]) == {f"https://{name}.test" for name in hosts}
    assert hosts_of(sandbox) == {"UV_DEFAULT_INDEX": ["users.test"], "UV_INDEX_IN_HOUSE_PASSWORD": ["own.test"]}
    assert "mirror" not in sandbox["setup"]["run"][-1]


def test_uv_may_download_a_python_that_the_image_lacks(project):
    files = {"pyproject.toml": APP, "uv.lock": "", ".python-version": "3.13\n"}
    path = f"{Path(find_uv_bin()).parent}:{project.env['PATH']}"
    sandbox, warnings = initialized(project, files, PATH=path, UV_PYTHON_INSTALL_MIRROR="https://pythons.test/all")
    assert (sandbox["setup"]["allow"], warnings) == (["https://mirror.test", "https://pythons.test"], "")


@pytest.mark.parametrize(
    ("files", "warning"),
    [
        ({"pyproject.toml": '[tool.poetry.dependencies]\npython = "^3.13"'}, "set sandbox.image to python:3.13"),
        ({"pyproject.toml": APP + "[tool.uv.sources]\nlib = {workspace = true}"}, "the workspace's own folder"),
        ({"package.json": '{"packageManager": "pnpm@11.0.0"}'}, "needs a newer Node"),
        ({"package.json": "{}", ".yarnrc.yml": "npmAuthToken: s3cret"}, "holds a token that the agent can read"),
    ],
)
def test_what_set_up_cannot_do_is_said(project, files, warning):
    assert warning in initialized(project, files)[1]


def test_a_pnpm_workspace_has_a_volume_for_each_member_that_it_does_not_leave_out(project):
    members = {f"{name}/package.json": "{}" for name in (".", "apps/a", "apps/a/node_modules/x", "apps/old")}
    sandbox, _ = initialized(project, members | {"pnpm-workspace.yaml": {"packages": ["apps/**", "!apps/old"]}})
    assert sandbox["volumes"] == ["node_modules", "apps/a/node_modules"]


@pytest.mark.parametrize("name", ["uv.lock", "pnpm-workspace.yaml"])
def test_a_broken_file_is_named_and_nothing_is_written(project, name):
    for each, content in {"pyproject.toml": APP, "package.json": "{}", name: "<<<<<<< HEAD\n[: s3cret"}.items():
        project.write(each, content)
    done = project.mur("init")
    assert (done.returncode, name in done.stderr, "s3cret" in done.stderr) == (1, True, False)
    assert not (project.folder / "murmur.yaml").exists()
