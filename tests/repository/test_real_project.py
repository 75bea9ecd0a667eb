"""From `mur init` to `mur undo`, on projects whose packages come from indexes that want a token."""

import base64
import json

import pytest
import yaml

from tests.support import packages
from tests.support.folders import contents, git
from tests.support.project import bash

TOKEN = "token-of-the-private-index"
BASIC = base64.b64encode(f"ci:{TOKEN}".encode()).decode()


def python_project(project, serve, site):
    server = serve(packages.serving(site, f"Basic {BASIC}"))
    packages.write_python_index(site)
    index = f"http://ci:{TOKEN}@localhost:{server.port}/simple"
    project.write(project.home / ".config/pip/pip.conf", f"[global]\nindex-url = {index}\ntrusted-host = localhost\n")
    project.write("requirements.txt", "greeting\n")
    project.write("app.py", "from greeting import TEXT\nRESULT = TEXT + '?'\n")
    return server, {"PIP_INDEX_URL": index}, ".venv/bin/python -Bc 'import app; assert app.RESULT == \"hello!\"'"


def node_project(project, serve, site):
    server = serve(packages.serving(site, f"Bearer {TOKEN}"))
    packages.write_npm_registry(site, f"http://localhost:{server.port}")
    place = f"//localhost:{server.port}/npm/"
    project.write(project.home / ".npmrc", f"registry=http:{place}\n{place}:_authToken={TOKEN}\n")
    test = "node -e 'assert.equal(require(`./app`), `hello!`)'".replace("`", '"')
    project.write("package.json", json.dumps({"dependencies": {"greeting": "1"}, "scripts": {"test": test}}))
    project.write("app.js", "module.exports = require('greeting') + '?'\n")
    return server, {"NPM_TOKEN": TOKEN}, "npm test"


def use_a_script(project, *commands):
    """The manifest as it was written, but for the model."""
    written = yaml.safe_load((project.folder / "murmur.yaml").read_text())
    project.scripted([*map(bash, commands), "done"])
    scripted = yaml.safe_load((project.folder / "murmur.yaml").read_text())
    model = {"artifacts": [*scripted["artifacts"], *written["artifacts"][1:]], "trace": scripted["trace"]}
    project.write("murmur.yaml", written | model | {"inference": scripted["inference"]})


@pytest.mark.parametrize("kind", [python_project, node_project])
def test_an_agent_fixes_a_failing_test(project, serve, tmp_path, kind):
    server, secrets, test = kind(project, serve, tmp_path / "site")
    done = project.mur("init")
    assert (done.returncode, done.stderr) == (0, "")
    assert f"may reach localhost:{server.port}." in done.stdout
    assert all(f"export {name}=" in done.stdout for name in secrets)
    assert TOKEN not in done.stdout + (project.folder / "murmur.yaml").read_text()

    project.write(".env", "".join(f"{name}={value}\n" for name, value in secrets.items()))
    either = "|".join(f"[{form[0]}]{form[1:]}" for form in (TOKEN, BASIC))  # so that it does not find itself
    search = f"(env; grep -ras '' . ~ /tmp /proc/[0-9]*/environ) | grep -acE '{either}'"
    use_a_script(project, test, "sed -i 's/?/!/' app.*", test, search, "git add -A && git commit -m Fix")
    project.write(".gitignore", ".env\n")
    git(project.folder, "init", "add .", "commit -m Start")
    project.write("draft.txt", "not yet committed").chmod(0o600)
    before = contents(project.folder)
    session = project.run("--workdir", ".")
    assert "murmur-tool-editor" in session.event("session_start")["tools_declared"]
    assert [code == 0 for code in session.exit_codes[:3]] == [False, True, True], session.outputs
    assert session.stdouts[3] == "0"

    (app,) = project.folder.glob("app.*")
    assert git(project.folder, f"diff --name-only HEAD..mur/{session.id}").split() == [app.name, "draft.txt"]
    assert f"changed  {app.name}" in project.mur("changes").stdout
    assert f"the agent's commits stay on mur/{session.id}" in project.mur("undo").stderr
    assert contents(project.folder) == before

    asked = len(server.requests)
    project.run("--workdir", ".")
    assert len(server.requests) == asked
    for folder in (project.home / ".murmur", project.folder / ".murmur"):
        assert not [path for path in folder.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]
