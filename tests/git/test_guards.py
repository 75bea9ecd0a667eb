"""What an agent cannot do to the user's git."""

import os
import shutil

import pytest

from tests.git.agent import START, commit, run_agent
from tests.tools.kits import SCRIPT_DRIVER, hook


def test_the_host_obeys_nothing_in_the_private_folder_and_disables_a_submodule_that_the_agent_wrote(project, sh):
    sh(f"git init -q other; cd other; {commit('private')}; cd ..; {START}")
    other, alarm = project.folder / "other/.git", f"touch {project.home}/ran"
    run = run_agent(
        project,
        "git init sub && git -C sub fetch .. HEAD:s && git -C sub checkout s && git add sub && git commit -m sub",
        f"git -C sub config core.fsmonitor '{alarm}' && git init deep/new",
        f"""set -e; cd .git; git config core.fsmonitor '{alarm}'
        echo {sh("git -C other rev-parse HEAD")} > refs/heads/stolen; echo {other}/objects >> objects/info/alternates
        ln -s {other}/refs/heads refs/heads/linked; ln -s {other}/refs/heads/main refs/heads/link
        mkfifo refs/heads/pipe objects/pack/pack-1.pack shallow; echo {other} > commondir""",
    )
    assert run.session.exit_codes == [0, 0, 0]
    assert run.session.event("commits")["branches"] == [run.branch]
    assert f"created a git repository: {project.folder}/repo/deep/new/.git, " in run.stderr
    assert "wrote its .git, which is now .git-disarmed" in run.stderr
    assert sh(f"{run.advice('reset')}; cd repo; git status -s; git log --all --format=%s") == "?? deep/\nsub\nfirst"
    assert not (project.home / "ran").exists()
    assert "cannot commit: a session made" in run_agent(project, "true", workdir="repo/deep/new").stderr


FORGERIES = {
    "hasDotgit": "git update-ref HEAD $(printf '40000 .git\\0' | cat - <(git write-tree | python3 -c "
    "'import sys; sys.stdout.buffer.write(bytes.fromhex(input()))') "
    "| git hash-object -wt tree --literally --stdin | xargs git commit-tree -m bad)",
    "missing blob": f"{commit('c')}; echo other > d; "
    "at() { echo .git/objects/${1:0:2}/${1:2}; }; cp -f $(at $(git hash-object -w d)) $(at $(git hash-object c))",
}


@pytest.mark.parametrize("fault", FORGERIES)
def test_objects_that_fail_the_check_never_enter_the_repository(project, sh, fault):
    sh(START)
    before = sh("find repo/.git")
    run = run_agent(project, FORGERIES[fault])
    assert fault in run.session.event("commits")["error"]
    assert "commits were not brought back" in run.stderr
    assert sh("find repo/.git") == before
    assert os.listdir(project.home / ".murmur/git") == [run.session.id]


@pytest.mark.parametrize("engine", ["docker", "bubblewrap"])
def test_all_that_the_users_git_would_run_is_read_only(project, sh, engine):
    project.use_engine(engine)
    sh(f"""
        git init -q lib; cd lib; {commit("l")}; cd ..; {START}
        git submodule -q add ../lib used; git submodule -q add ../lib unused; git commit -qm libs
        git submodule -q deinit unused; git -C used remote set-url origin https://s3cret@example.test
        git worktree add -q trees/one; git init -q vendor/nested; git init -q --bare vendor/bare
        git -C vendor/nested config core.hooksPath hooks
        mkdir -p .husky/_ scripts conf; touch .husky/pre-commit scripts/check conf/inner
        git config core.hooksPath .husky/_; ln -s ../../scripts/check .git/hooks/pre-push
        git config includeIf.onbranch:never.path ../conf/outer; printf '[include]\\npath = inner\\n' > conf/outer
    """)
    paths = """used/.git unused/.git trees/one/.git vendor/nested/.git/config vendor/nested/hooks/pre-commit
        vendor/bare/hooks/update .husky/_/pre-commit .husky/pre-commit scripts/check conf/outer conf/inner"""
    run = run_agent(
        project,
        "; ".join(f"(mkdir -p $(dirname {path}); echo x >> {path}) && echo {path}" for path in paths.split()),
        "for name in used unused trees vendor/nested .husky scripts conf; do mv $name $name.moved && echo $name; done",
        "echo x >> used/l; touch scripts/new; git status -s used; git -C used log --format=%s; echo $HUSKY",
        "git -C used config remote.origin.url; git -C used commit -qam x",
    )
    assert run.session.stdouts == ["", "", "m used\nl\n0", "unreachable"]
    assert run.session.exit_codes[3] != 0
    assert "warning" not in run.stderr
    assert run.session.events("commits") == []


def test_a_part_of_a_repository_gets_no_history_and_its_hooks_are_still_protected(project, sh):
    sh(f"{START} mkdir -p web/hooks; git config core.hooksPath web/hooks")
    commands = ("git log", "touch hooks/pre-commit", "touch free")
    scoped = {"capabilities": {"filesystem": {"scope": "web"}}}
    for run in (run_agent(project, *commands, workdir="repo/web"), run_agent(project, *commands, **scoped)):
        assert run.session.exit_codes == [128, 1, 0]
        assert f"cannot commit: {project.folder}/repo/web is only a part of the repository" in run.stderr


def test_git_stays_read_only_if_the_manifest_says_so_or_no_private_folder_can_be_made(project, sh, tmp_path):
    sh(f"{START} mkdir ../pointer; echo gitdir: $PWD/.git > ../pointer/.git")
    run = run_agent(project, "git log", commit("c"), capabilities={"filesystem": {"read_only": [".git"]}})
    assert run.session.exit_codes == [0, 128]
    assert run.stderr.count("note") == run.stderr.count("note: the session made") == 1

    run = run_agent(project, "git log", workdir="pointer")
    assert (run.session.exit_codes, "does not point back" in run.stderr) == ([128], True)

    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/bwrap").symlink_to(shutil.which("bwrap"))
    project.write("repo/bin/git", f"#!/bin/sh\n: > {project.home}/ran").chmod(0o755)
    project.env["PATH"] = f"{project.folder}/repo/bin:{tmp_path}/bin"
    run = run_agent(project, "git log", commit("c"))
    assert (run.session.exit_codes, "git is not installed" in run.stderr) == ([0, 128], True)
    assert not (project.home / "ran").exists()


def test_a_hook_sees_the_users_git_folder_and_not_the_agents(project, sh):
    sh(START)
    script = "git log --format=%s > seen; git config a.b >> seen; touch .git/new && echo writable >> seen; true"
    look = hook(project, "look", f"#!/bin/sh\n{script}\n", "on-task-end", capabilities={"filesystem": {"scope": "."}})
    run_agent(project, f"{commit('c')}; git config a.b agents", artifacts=[SCRIPT_DRIVER, look])
    assert sh("cat repo/seen") == "first"


@pytest.mark.parametrize(
    ("arrange", "reason"),
    [
        ("git init -q --bare repo", "is a bare repository"),
        (f"{START} git config core.hooksPath .", "core.hooksPath is the workdir"),
        (f"{START} git config include.path ../local", "repo/local, which is absent"),
        (f"{START} mkdir real; ln -s real hooks; git config core.hooksPath hooks", "repo/hooks is a symbolic link"),
    ],
)
def test_what_cannot_be_protected_is_refused_by_name(project, sh, arrange, reason):
    sh(arrange)
    project.scripted()
    done = project.mur("run", "--task", "Go.", "--workdir", "repo")
    assert (done.returncode, project.sessions()) == (1, [])
    assert "error[E-CAP-002]" in done.stderr
    assert reason in done.stderr
