import subprocess

import pytest


@pytest.fixture
def sh(project):
    """Runs a script in the project as its user would, and returns what it printed."""
    identity = "[user]\nname = Ada\nemail = ada@example.test\n[init]\ndefaultBranch = main\n"
    (project.home / ".gitconfig").write_text(identity + '[protocol "file"]\nallow = always\n[safe]\ndirectory = *\n')

    def sh(script):
        done = subprocess.run(["bash", "-ec", script], cwd=project.folder, env=project.env, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().strip()

    return sh


@pytest.fixture
def project(project):
    """The capsule lies beside the workdir `repo`, so that its files are not among the repository's."""
    project.use_engine("bubblewrap")
    (project.folder / "repo").mkdir()
    return project
