"""Which paths `sandbox.hide` matches, with git as the judge, and which patterns a project is offered."""

import os
import subprocess

import pytest

from murmur.patterns import Patterns
from murmur.workspace.hidden import untracked_env_files

FILES = (
    *(".env.local", "a.pem", "keep.pem", "top", "two words", "line\nbreak.pem", "ключ.pem", "#odd[1]*"),
    *("a/.env.local", "a/top", "a/b/c/d.pem", "a/b/keep.pem", "a/secrets", "secrets/x", "secrets/deep/keep.pem"),
)


def git(project, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=project.folder, env=project.env, text=True)


def files_matched(project, patterns):
    found = list(Patterns(patterns).find(project.folder, {".git"}))
    files = (file for path in found for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file())
    return sorted(str(file.relative_to(project.folder)) for file in files)


@pytest.mark.parametrize(
    "patterns",
    [
        [".env.local"],
        ["/top", "two words"],
        ["*.pem", "!keep.pem"],
        ["*.pem", "!a/**"],
        ["*.pem", "!b/"],
        ["secrets/"],
        ["secrets", "!secrets/x"],
        ["secrets/*", "!secrets/x"],
        ["secrets/**", "!secrets/x"],
        ["secrets/**"],
        ["a/**/*.pem"],
        ["**/b/*.pem", "a/*/c/"],
        ["[a-c].pe?", r"\#odd\[1]\*"],
        ["*", "!a", "!top"],
    ],
    ids=" ".join,
)
def test_patterns_match_what_git_would_ignore(project, patterns):
    for name in FILES:
        project.write(name, "")
    git(project, "init", "--quiet")
    ignored = git(project, "ls-files", "-z", "--others", "--ignored", *(f"--exclude={each}" for each in patterns))
    assert files_matched(project, patterns) == sorted(ignored.split("\0")[:-1]) != []


def test_a_pattern_with_a_slash_looks_only_where_it_can_match(project, monkeypatch):
    for name in FILES:
        project.write(name, "")
    listed, scandir = [], os.scandir
    monkeypatch.setattr(
        os, "scandir", lambda path: listed.append(os.path.relpath(path, project.folder)) or scandir(path)
    )
    assert len(list(Patterns(["/secrets/", "a/top"]).find(project.folder))) == 2
    assert listed == [".", "a"]


def test_a_project_is_offered_the_env_files_that_git_does_not_track(project):
    for name in (".env", ".env.example", "web/.env.test"):
        project.write(name, "")
    git(project, "init", "--quiet")
    git(project, "add", ".env.example", "web")
    private = [".env.local", ".env.test", "my [app]/.env.prod", "web/.env"]
    for name in (*private, "node_modules/x/.env.test2", ".env.d/file", ".envrc"):
        project.write(name, "")
    project.write(".gitignore", ".env.local\n")
    patterns = untracked_env_files(project.folder)
    assert patterns == [".env.local", "/.env.test", r"my\ \[app]/.env.prod", "web/.env"]
    assert files_matched(project, patterns) == private


def test_with_no_repository_examples_are_not_offered(project):
    for name in (".env.example", ".env.local.sample", "api/.env.template", "api/.env.production"):
        project.write(name, "")
    assert untracked_env_files(project.folder) == ["api/.env.production"]


@pytest.mark.parametrize(
    ("pattern", "problem"),
    [
        ("../secrets", "sandbox.hide[0]: '../secrets' is not inside the workdir"),
        ("~/.ssh", "is not inside the workdir"),
        ("#key", "is not a pattern that can match"),
        ("*.pem", "sandbox.hide: matches over 500 paths"),
    ],
)
def test_a_pattern_that_cannot_be_honoured_stops_the_launch(project, pattern, problem):
    for number in range(501):
        project.write(f"{number}.pem", "")
    project.scripted(sandbox={"hide": [pattern]})
    done = project.mur("run", "--task", "Go.", "--workdir", ".")
    assert (done.returncode, problem in done.stderr, project.sessions()) == (1, True, [])
