"""What `mur init` makes of the settings that real projects have."""

import json
import subprocess

import yaml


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
    assert set(sandbox["secrets"]) == {"OWN", "ALL", "FILES", "NPM_TOKEN"}

    # As in the sandbox, which has the project's .npmrc and not the user's.
    quiet, install, _ = sandbox["setup"]["run"]
    asking = install.replace("npm install", "npm config list --json")
    env = project.env | {"HOME": str(tmp_path)} | {name: name.lower() for name in sandbox["secrets"]}
    seen = json.loads(subprocess.check_output(f"{quiet}; {asking}", shell=True, cwd=project.folder, env=env))
    assert (seen["registry"], seen["@own:registry"]) == ("https://all.test/all/npm/", "https://own.test/own/")
    assert seen["update-notifier"] is False
    assert "npm_config_//all.test/:username=ada" in install
