"""What an agent finds in git, and how its commits come back."""

import os
import re
import signal

import pytest

from tests.git.agent import IN_REPO, START, commit, run_agent
from tests.support.project import bash, eventually

LOOK = "git status -sb; git log --all --format='%H %D'; git diff; git diff --cached; git stash list; git describe"
SOMEONE = 4321


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("engine", ["docker", "bubblewrap"])
def test_an_agent_sees_the_users_git_and_its_commits_come_back_as_a_branch(project, sh, engine):
    project.use_engine(engine)
    sh(f"""
        git init -q origin; cd origin; {commit("a")}; {commit("b")}; {commit(".env")}; cd ..
        git clone -q --shared origin repo; cd repo; git tag -am v1 v1; git branch other HEAD~
        git remote set-url origin https://ada:s3cret@example.test/r; git config http.extraHeader s3cret
        git config branch.other.remote https://s3cret@example.test/r; echo s3cret > .git/FETCH_HEAD
        echo old >> a; git stash -q; echo staged >> a; git add a; echo unstaged >> b
        echo mine >> .git/info/exclude; mkdir -p ~/.config/git; echo global > ~/.config/git/ignore; touch mine global
    """)
    seen = sh(f"cd repo; {LOOK}")
    sh("""
        for name in reference-transaction post-index-change monitor; do
            printf '#!/bin/sh\\ntouch ~/ran\\n' > repo/.git/hooks/$name; chmod +x repo/.git/hooks/$name
        done
        git -C repo config core.fsmonitor .git/hooks/monitor
    """)
    if os.getuid() == 0:
        sh(f"chown -R {SOMEONE}:{SOMEONE} . ~")
        project.become(SOMEONE)
    before = files_in(project.folder / "repo/.git")
    run = run_agent(
        project,
        f"exec 2>&1; {LOOK}",
        "grep -rs s3cret .git /run/murmur; ls .git/hooks",
        "git stash -qu && git checkout -qb fix && git stash pop -q && git add -A && git commit -qm fix && git gc -q",
        f"{commit('c')} && git branch -qD other && git tag -d v1 && chmod 0 .git/objects/?? .git/refs",
        sandbox={"volumes": ["deps"], "setup": {"run": ["touch deps/package"]}},
    )
    assert run.session.stdouts[:2] == [seen, ""]
    assert run.session.exit_codes == [0, 0, 0, 0]

    after = files_in(project.folder / "repo/.git")
    assert {path: after[path] for path in before} == before
    assert all("objects" in path.parts or path.name == run.session.id for path in after.keys() - before)
    assert not (project.home / "ran").exists()
    assert os.listdir(project.home / ".murmur/git") == []
    event = run.session.event("commits")
    assert (event["branches"], event["heads"]) == ([run.branch], [sh(f"git -C repo rev-parse {run.branch}")])
    assert f"{run.branch} has the agent's 2 commits on fix" in run.stderr
    assert sh(run.advice("log")).count("Author: Ada <ada@example.test>") == 2
    sh(run.advice("reset"))
    assert sh("cd repo; git fsck --no-dangling; git status -s; git log -3 --format=%s main") == "c\nfix\n.env"


def test_commits_come_back_though_the_user_has_a_branch_named_mur(project, sh):
    sh(f"{START} git branch mur")
    run = run_agent(project, commit("c"))
    assert run.session.event("commits")["branches"] == [f"mur-{run.session.id}"]
    sh(run.advice("reset"))
    assert sh("cd repo; git status -s; git log -1 --format=%s") == "c"


def test_git_does_not_hash_the_files_again_though_their_owner_looks_different(project, sh):
    sh("cd repo; git init -q; touch -d 2020-01-01 a b")
    if os.getuid() == 0:
        sh(f"chown -R {SOMEONE}:{SOMEONE} . ~")
        project.become(SOMEONE)
    sh("cd repo; git add .")
    assert run_agent(project, "git ls-files; git diff-files --name-only").session.stdouts == ["a\nb"]


def test_no_line_of_work_is_lost_when_the_session_fails(project, sh):
    sh(f"{START} echo precious >> a")
    run = run_agent(
        project,
        "git stash",
        f"git checkout --detach && {commit('loose')} && git checkout main",
        f"git checkout -b side && {commit('early')} && git branch early && {commit('side')} && git checkout main",
        f"{commit('draft')} && git commit --amend -m final && git rebase --onto main~ main~ && git checkout -b end",
        inference={"max_turns": 1},
        status=1,
    )
    subjects = sh("git -C repo for-each-ref --format='%(refname:short) %(subject)' refs/heads/mur").split("\n")
    names = [line.removeprefix(run.branch).partition(":")[0] for line in subjects]
    assert names == [" final", "-2 side", "-3 loose", "-stash WIP on main"]
    sh(f"{run.advice('reset')}; {run.advice('apply')}; git -C repo merge -q {run.branch}-2")
    assert sh("cd repo; echo $(git status -s; ls; tail -1 a)") == "M a a b draft early side precious"


def test_ctrl_c_brings_commits_back_and_after_a_kill_the_next_run_does(project, sh):
    sh(START)
    for stop in (signal.SIGINT, signal.SIGKILL):
        project.scripted([bash(f"{commit(stop.name)}; touch {stop.name}.done; sleep 100")])
        process, session, _ = project.start_session("--task", "Go.", *IN_REPO)
        eventually((project.folder / f"repo/{stop.name}.done").exists)
        process.send_signal(stop)
        process.wait(30)
        if stop is signal.SIGKILL:
            sh("cd repo; git clean -qf")
            said = project.mur("exec", *IN_REPO, "--", "true").stderr
            assert f"from {session.id}: the branch" in said
            assert "hold it already" not in said
            sh(re.search("if not, take it with `(.+?)`", said)[1])
            assert (project.folder / "repo/SIGKILL").exists()
        assert sh(f"git -C repo log -1 --format=%s mur/{session.id}") == stop.name
    assert len(sh("git -C repo branch").splitlines()) == 3  # the run that made no commit made no branch


SHAPES = {
    "unborn, with SHA-256": "git init -q --object-format=sha256 repo; rm ~/.gitconfig",
    "shallow, sparse and partial": f"""
        git init -q origin; cd origin; mkdir in out; {commit("in/a")}; {commit("out/b")}
        git config uploadpack.allowFilter true; cd ..
        git clone -q --depth 1 --sparse --filter=blob:none file://$PWD/origin repo; git -C repo sparse-checkout set in
    """,
    "a detached worktree with a split index": f"""
        git init -q origin; cd origin; {commit("a")}; git worktree add -q --detach ../repo
        git -C ../repo update-index --split-index
    """,
    "a submodule": f"""
        git init -q origin; cd origin; {commit("a")}; cd ..; rmdir repo; git init -q; git submodule -q add ./origin repo
    """,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_an_agent_commits_in_a_repository_of_any_shape(project, sh, shape):
    sh(SHAPES[shape])
    look = "git status 2>&1; git log --all --oneline 2>&1"
    seen = sh(f"cd repo; {look}")
    run = run_agent(project, look, "echo x > new && git add -A && git commit -qm new")
    assert run.session.stdouts[0] == seen
    sh(f"{run.advice('log')}; {run.advice('reset')}")
    assert sh("cd repo; git fsck --no-dangling; git status -s; git show --name-only --format=%s") == "new\n\nnew"


def test_work_that_does_not_follow_the_users_head_can_be_switched_to(project, sh):
    sh(f"{START} git branch old; {commit('later')}")
    run = run_agent(project, f"git checkout old && {commit('c')}")
    sh(run.advice("symbolic-ref"))
    assert sh("cd repo; git status -sb; git log --format=%s main") == f"## {run.branch}\nlater\nfirst"

    replayed = project.mur("run", "--replay", "@1", *IN_REPO)
    assert project.sessions()[-1].exit_codes == [0], replayed.stderr
    assert len(sh("git -C repo branch").splitlines()) == 3
    assert os.listdir(project.home / ".murmur/git") == []
