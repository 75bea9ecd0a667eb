"""Placeholders where `mkdir` drops the sticky bit, as it does on macOS. A `sitecustomize` stands in for that kernel."""

import os

import pytest

from tests.support.project import bash, eventually

HERE = ["--workdir", "."]
MACOS = "import os\nmkdir = os.mkdir\nos.mkdir = lambda path, mode=0o777, **more: mkdir(path, mode & 0o777, **more)\n"
NO_MODES = f"{MACOS}os.fchmod = lambda fd, mode: None\n"
OWN_FILES = [".murmur", "murmur.yaml", "script.yaml"]


def run_under(project, system):
    (project.home / "sitecustomize.py").write_text(system)
    project.env["PYTHONPATH"] = str(project.home)


@pytest.mark.parametrize("system", [MACOS, NO_MODES], ids=["macOS", "a disk with no modes"])
def test_placeholders_go_with_their_session_and_the_users_empty_folders_stay(project, system):
    run_under(project, system)
    (project.folder / "workdir").mkdir()
    assert project.commands("echo x > .env", arguments=HERE).exit_codes == [1]
    assert sorted(os.listdir(project.folder)) == [*OWN_FILES, "workdir"]
    assert "made 0 changes" in project.mur("changes").stdout


def test_what_a_crash_leaves_on_macos_goes_with_the_next_run(project):
    run_under(project, MACOS)
    project.scripted([bash("touch $HOME/started; sleep 100")])
    process, session, _ = project.start_session("--task", "Go.", *HERE)
    eventually((session.folder / ".capsule-home/started").exists)
    process.kill()
    eventually(lambda: not project.sandboxes_of(session))
    assert (project.folder / ".env").is_dir()
    project.commands(arguments=HERE)
    assert sorted(os.listdir(project.folder)) == OWN_FILES


def test_an_empty_folder_with_no_mark_does_not_pass_for_the_lock(project):
    (project.folder / "murmur.lock").mkdir()
    project.commands(arguments=HERE)
    assert sorted(os.listdir(project.folder)) == OWN_FILES
