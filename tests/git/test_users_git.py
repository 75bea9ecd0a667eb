"""What the user's own git, or a second session, does in the folder during and after a run."""

import pytest

from tests.git.agent import IN_REPO, START, commit, run_agent
from tests.support.project import eventually

PRUNE = "git reflog expire --expire=now --all; git gc -q --prune=now"
WAIT = "touch started; until [ -e go ]; do sleep 0.1; done"
COMMANDS = {
    "clean": "git clean -fdxq",
    "gc": PRUNE,
    "stash": "git stash -qu",
    "amend": f"git rm -q b; git commit -q --amend -m other; {PRUNE}",
}


def agents_branch(sh):
    return sh("git -C repo for-each-ref --format='%(refname:short)' refs/heads/mur")


@pytest.mark.parametrize("name", COMMANDS)
def test_the_users_git_during_a_run_loses_neither_commits_nor_undo(project, sh, name):
    sh(f"{START} echo '/started\n/go' > .git/info/exclude; mkdir d; echo mine > d/f; git add d; git commit -qm second")
    script = f"echo theirs > d/f; git commit -qam work; {WAIT}; git log --stat > /dev/null"
    process = project.start("exec", *IN_REPO, "--", "sh", "-ec", script)
    eventually((project.folder / "repo/started").exists)
    sh(f"cd repo; {COMMANDS[name]}; touch go")
    said = process.communicate(timeout=60)[1]
    assert "Traceback" not in said
    assert process.returncode == 0 or (name in ("clean", "stash") and "error[E-CAP-003]" in said), said
    branch = agents_branch(sh)
    assert f"the branch {branch} has the agent's 1 commit" in said
    assert sh(f"cd repo; git fsck --no-dangling; git log --format=%s {branch}") == "work\nsecond\nfirst"
    assert sh(f"git -C repo show {branch}:d/f {branch}:b") == "theirs\n1"
    undone = project.mur("undo", *IN_REPO)
    assert undone.returncode == 0, undone.stderr
    assert sh("cat repo/d/f") == "mine"


def test_the_users_git_after_a_run_loses_neither_commits_nor_undo(project, sh):
    sh(f"{START} echo mine >> a")
    run = run_agent(project, f"{commit('c')}; echo theirs > a")
    sh(f"cd repo; git stash -qu; git commit -q --amend -m other; git stash pop -q; git add c; git clean -fdxq; {PRUNE}")
    assert not run.session.folder.exists()
    for _ in range(2):  # the second removes the first
        run_agent(project, "true", trace={"retain": {"max_sessions": 1}})
    which = run.session.id[-8:]
    assert f"`mur changes {which} --workdir" in project.mur("changes", *IN_REPO).stderr
    assert "+theirs" in project.mur("changes", "--patch", which, *IN_REPO).stdout
    assert project.mur("undo", which, cwd=project.folder / "repo").returncode == 0
    assert sh(f"cd repo; ls; cat a; git log --format=%s {run.branch}") == "a\nb\n1\nmine\nc\nfirst"


def test_the_commits_of_a_killed_run_outlive_the_history_that_they_were_built_on(project, sh):
    sh(START)
    process = project.start("exec", *IN_REPO, "--", "sh", "-ec", f"{commit('c')}; {WAIT}")
    eventually((project.folder / "repo/started").exists)
    process.kill()
    process.wait()
    sh(f"cd repo; git clean -fdxq; echo 2 > a; git add a; {COMMANDS['amend']}")
    project.mur("exec", *IN_REPO, "--", "true")
    assert sh(f"cd repo; git fsck --no-dangling; git show {agents_branch(sh)}:a {agents_branch(sh)}:c") == "1\nc"


def test_two_sessions_in_one_folder_get_a_warning(project, sh):
    sh("mkdir repo/inner other")
    first = project.start("exec", *IN_REPO, "--", "sh", "-c", WAIT)
    eventually((project.folder / "repo/started").exists)
    (running,) = project.sessions()
    for workdir, count in (("repo", 1), ("repo/inner", 1), ("other", 0)):
        said = project.mur("exec", "--workdir", workdir, "--", "true").stderr
        assert said.count(f"warning: another session, {running.id}, is running in {project.folder / 'repo'}:") == count
        assert said.count("another session") == count
    sh("touch repo/go")
    assert f"another session, {project.sessions()[1].id}, ran in" in first.communicate(timeout=60)[1]
    assert "another session" not in project.mur("exec", *IN_REPO, "--", "true").stderr


@pytest.mark.parametrize("engine", ["docker", "bubblewrap"])
def test_git_works_where_a_mount_seems_to_be_another_users(project, sh, engine):
    """Docker Desktop may show a mount as root's. Git's own test switch stands in for that."""
    project.use_engine(engine)
    sh(START)
    foreign = "export GIT_TEST_ASSUME_DIFFERENT_OWNER=1"
    assert run_agent(project, f"{foreign}; {commit('c')}", f"{foreign}; git status").session.exit_codes == [0, 0]
    assert project.mur("exec", "--", "sh", "-ec", f"{foreign}; git init -q; git status").returncode == 0
