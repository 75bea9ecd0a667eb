"""The GitHub workflow, as far as it can be checked without GitHub."""

import os
import subprocess
from pathlib import Path

import yaml

from tests.prepare import find_helm, find_program
from tests.support.engines import require

REPOSITORY = Path(__file__).parents[2]
WORKFLOWS = REPOSITORY / ".github/workflows"
JOBS = yaml.safe_load((WORKFLOWS / "ci.yml").read_text())["jobs"]


def test_the_workflows_pass_actionlint():
    require(find_program("actionlint"), "actionlint")
    done = subprocess.run([find_program("actionlint"), *WORKFLOWS.iterdir()], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_the_workflow_runs_what_the_local_script_does_and_the_tests_with_no_forks():
    script = (REPOSITORY / ".ci/run").read_text().splitlines()
    targets = [each["target"] for each in JOBS["make"]["strategy"]["matrix"]["include"]]
    local = [line.removeprefix("make ") for line in script if line.startswith("make ")]
    assert targets == [*local, "test ARGS=--cold"]


def test_the_workflow_builds_every_image():
    builds = [step["run"] for step in JOBS["images"]["steps"] if step.get("run", "").startswith("docker build")]
    folders = [str(path.parent.relative_to(REPOSITORY)) for path in REPOSITORY.glob("images/*/Dockerfile")]
    assert [sum(folder in build for build in builds) for folder in folders] == [1, 1]


def test_the_workflows_steps_package_and_render_the_chart(tmp_path):
    require(find_helm(), "helm")
    script = "\n".join(step["run"] for step in JOBS["chart"]["steps"] if "run" in step)
    path = f"{Path(find_helm()).parent}:{os.environ['PATH']}"
    env = {"PATH": path, "HOME": str(tmp_path), "RUNNER_TEMP": str(tmp_path)}
    done = subprocess.run(["bash", "-ec", script], cwd=REPOSITORY, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "kind: Deployment" in done.stdout
