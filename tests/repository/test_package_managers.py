"""The set-up that `mur init` writes for uv, Poetry, pnpm and Yarn, run with the real tools from a private index."""

import json
import subprocess

import pytest
import yaml
from uv import find_uv_bin

from tests.prepare import MANAGERS
from tests.repository.test_real_project import BASIC, TOKEN, use_a_script
from tests.support import packages
from tests.support.engines import require
from tests.support.folders import contents

BUILD = '[build-system]\nrequires = ["poetry-core"]\nbuild-backend = "poetry.core.masonry.api"\n'
# For each: its package's name, the folder that holds its files, and its program in there.
NODE_TOOLS = {
    "pnpm": ("pnpm", "pnpm/lib/node_modules/pnpm", "bin/pnpm.cjs"),
    "yarn-1": ("yarn", "yarn-1", "bin/yarn.js"),
    "yarn-4": ("@yarnpkg/cli-dist", "yarn-4", "bin/yarn.js"),
}


def on_host(project, *command, **env):
    done = subprocess.run(command, cwd=project.folder, env=project.env | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def passes_after_init(project, test, secrets, runs=1):
    """Runs `test` as the agent, and returns the project's files that set-up changed. No secret may be left behind."""
    done = project.mur("init")
    assert done.returncode == 0, done.stderr
    written = (project.folder / "murmur.yaml").read_text()
    declared = yaml.safe_load(written)["sandbox"]["secrets"]
    assert set(declared) == set(secrets)
    assert all("hosts" in declared[name] for name, value in secrets.items() if TOKEN in value)
    assert TOKEN not in written + done.stdout + done.stderr
    use_a_script(project, test, f"grep -ras '{TOKEN[:-1]}[{TOKEN[-1]}]\\|{BASIC[:-2]}[{BASIC[-2]}]' . ~ /tmp -l")
    before = contents(project.folder)
    for _ in range(runs):
        session = project.run("--workdir", ".", env=secrets)
        assert (session.exit_codes[0], session.stdouts[1]) == (0, ""), session.outputs
        assert [event for event in session.events("network") if event.get("reason")] == []
    after = contents(project.folder)
    return {str(name) for name in {*before, *after} if before.get(name) != after.get(name)}


@pytest.fixture
def index(project, serve, tmp_path):
    """The URL of an index that the user's pip knows, with and without its credentials."""
    wheels = list(MANAGERS.glob("wheels/*.whl"))
    require(wheels, "a download of uv and Poetry")
    server = serve(packages.serving(tmp_path / "site", f"Basic {BASIC}"))
    packages.write_python_index(tmp_path / "site")
    packages.add_wheels(tmp_path / "site", wheels)
    private, bare = (f"http://{login}localhost:{server.port}/simple" for login in (f"ci:{TOKEN}@", ""))
    project.write(project.home / ".config/pip/pip.conf", f"[global]\nindex-url = {private}\n")
    return private, bare


def test_uv_installs_each_member_of_a_workspace_from_the_lock_file(project, index):
    private, _ = index
    project.write("pyproject.toml", '[tool.uv.workspace]\nmembers = ["libs/*"]\n')
    member = '[project]\nname = "api"\nversion = "1"\nrequires-python = ">=3.9"\n[dependency-groups]\n'
    project.write("libs/api/pyproject.toml", f'{member}test = ["greeting"]\n{BUILD}')
    project.write("libs/api/src/api/__init__.py", "")
    on_host(project, find_uv_bin(), "lock", UV_DEFAULT_INDEX=private)
    test = "uv run python -Bc 'import api, greeting'"
    assert passes_after_init(project, test, {"PIP_INDEX_URL": private}) == set()


def test_poetry_installs_the_project_and_its_test_groups(project, index):
    private, bare = index
    project.write(
        "pyproject.toml",
        f"""{BUILD}
        [tool.poetry]
        name = "my-app"
        version = "1"
        source = [{{name = "our-index", url = "{bare}"}}]
        group.test = {{optional = true, dependencies = {{greeting = "^1"}}}}""",
    )
    project.write("src/my_app/__init__.py", "")
    project.write(project.home / ".config/pypoetry/auth.toml", '[http-basic.our-index]\nusername = "ci"\n')
    project.env["POETRY_CONFIG_DIR"] = str(project.home / ".config/pypoetry")
    login = {"POETRY_HTTP_BASIC_OUR_INDEX_USERNAME": "ci", "POETRY_HTTP_BASIC_OUR_INDEX_PASSWORD": TOKEN}
    test = "poetry run python -Bc 'import my_app, greeting'"
    assert passes_after_init(project, test, login | {"PIP_INDEX_URL": private}) == {"poetry.lock"}


@pytest.fixture
def workspace(project, serve, tmp_path):
    """Writes a Node workspace for a tool that a private registry offers. Returns the tool's program, and the URL."""

    def write(tool):
        name, folder, program = NODE_TOOLS[tool]
        require((MANAGERS / folder / program).exists(), tool)
        server = serve(packages.serving(tmp_path / "site", f"Bearer {TOKEN}"))
        base, command = f"http://localhost:{server.port}", tool.partition("-")[0]
        version = on_host(project, "node", MANAGERS / folder / program, "--version")
        paths = [path for part in ("bin", "dist", "lib") if (path := MANAGERS / folder / part).exists()]
        package = {"name": name, "version": version, "bin": {command: program}}
        packages.add_npm_package(tmp_path / "site", base, package, paths=paths)
        packages.write_npm_registry(tmp_path / "site", base)
        project.write(project.home / ".npmrc", f"registry={base}/npm/\n{base[5:]}/npm/:_authToken={TOKEN}\n")

        scripts = {"test": "cd libs/a && node index.js"}
        root = {"private": True, "workspaces": ["libs/*"], "scripts": scripts, "dependencies": {"a": "*"}}
        project.write("package.json", json.dumps(root))
        project.write("libs/a/package.json", '{"name": "a", "version": "1.0.0", "dependencies": {"greeting": "1"}}')
        project.write("libs/a/index.js", "require('assert').equal(require('greeting'), 'hello')")
        project.write("libs/b/package.json", '{"name": "b", "version": "1.0.0"}')
        return ["node", MANAGERS / folder / program], f"{base}/npm"

    return write


def test_pnpm_installs_a_workspace_from_the_registry_that_the_project_names(project, workspace):
    pnpm, url = workspace("pnpm")
    project.write("pnpm-workspace.yaml", {"packages": ["libs/*"], "linkWorkspacePackages": True})
    project.write(".npmrc", f"registry={url}/\n{url[5:]}/:_authToken=${{OUR_TOKEN}}\n")
    on_host(project, *pnpm, "install", "--lockfile-only", OUR_TOKEN=TOKEN)
    assert passes_after_init(project, "pnpm test", {"OUR_TOKEN": TOKEN}, runs=2) == set()


def test_yarn_1_installs_a_workspace_and_leaves_the_users_packages_alone(project, workspace):
    yarn, _ = workspace("yarn-1")
    on_host(project, *yarn, "install", npm_config_always_auth="true", YARN_DISABLE_SELF_UPDATE_CHECK="true")
    assert passes_after_init(project, "yarn test", {"NPM_TOKEN": TOKEN}, runs=2) == set()


@pytest.mark.parametrize("linker", ["node-modules", "pnp"])
def test_yarn_4_installs_a_workspace_and_the_users_own_yarn_still_works(project, workspace, linker):
    yarn, url = workspace("yarn-4")
    users = {"npmRegistryServer": url, "npmAuthToken": TOKEN, "npmAlwaysAuth": True}
    project.write(
        project.home / ".yarnrc.yml", users | {"unsafeHttpWhitelist": ["localhost"], "enableTelemetry": False}
    )
    own, secrets = {"nodeLinker": linker}, {"NPM_TOKEN": TOKEN, "NPM_TOKEN_2": TOKEN}
    if linker == "pnp":  # and with Yarn itself in the repository
        project.write(".yarn/releases/yarn.cjs", yarn[1].read_bytes())
        own, secrets = {"yarnPath": ".yarn/releases/yarn.cjs"}, {"NPM_TOKEN": TOKEN}
    project.write(".yarnrc.yml", own)
    on_host(project, *yarn, "install", "--no-immutable")
    changed = passes_after_init(project, "yarn test", secrets)
    assert {name for name in changed if linker != "pnp" or not name.startswith((".pnp.", ".yarn"))} == set()
    on_host(project, *yarn, "test")


@pytest.mark.parametrize("own", [{"nodeLinker": "pnpm"}, {"nodeLinker": "node-modules", "nmMode": "hardlinks-global"}])
def test_yarn_4_installs_where_it_would_make_hard_links(project, workspace, own):
    workspace("yarn-4")
    project.write(".yarnrc.yml", own)
    assert "yarn.lock" in passes_after_init(project, "yarn test", {"NPM_TOKEN": TOKEN})
