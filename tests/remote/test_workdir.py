"""A folder of the caller's is sent to the server, and its changes come back."""

import os
from contextlib import closing

from tests.remote.conftest import refused
from tests.support.folders import git


def output(box, script):
    done = box.exec(["sh", "-ec", script])
    assert done.exit_code == 0, done.stderr
    return done.stdout.split()


def test_what_is_hidden_stays_here_and_what_is_protected_stays_as_it_was(in_project, open_box, sandbox_server, caplog):
    for name in ("kept", "gone", "murmur.yaml", os.fsdecode(b"not \xff text")):
        os.utime(in_project.write(name, "mine"), (1e9, 1e9))
    in_project.write(".env", "KEY=a-made-up-key")
    with closing(open_box(workdir=".")) as box:
        assert output(box, "stat -c %Y kept; cat not*; echo; ls -AI 'not*'") == [
            *("1000000000", "mine"),
            *("gone", "kept", "murmur.yaml"),
        ]
        output(box, "rm gone; mkdir new; echo 1 > new/run; chmod 4755 new/run; ln -s /etc out")
        output(box, "echo theirs | tee murmur.yaml .env; mkdir -p .murmur/a")
    folder = in_project.folder
    assert sorted(os.listdir(folder)) == [
        ".env",
        ".murmur",
        "kept",
        "murmur.yaml",
        "new",
        os.fsdecode(b"not \xff text"),
    ]
    assert [(folder / name).read_text() for name in ("murmur.yaml", ".env")] == ["mine", "KEY=a-made-up-key"]
    assert ((folder / "new/run").stat().st_mode & 0o7777, os.listdir(folder / ".murmur").count("a")) == (0o755, 0)
    assert "murmur.yaml (it is protected)" in caplog.text
    assert "out (it is a link that leads out of the folder)" in caplog.text


def test_a_copy_is_applied_when_asked_and_never_over_an_edit(in_project, open_box):
    code = in_project.write("code", "mine")
    box = open_box(workdir=".", copy=True)
    output(box, "echo 1 > code; touch brief")
    assert (code.read_text(), box.apply(), box.apply(), code.read_text()) == ("mine", ["brief", "code"], [], "1\n")
    output(box, "echo 2 > code; rm brief")
    box.close()
    code.write_text("edited")
    with refused("E-SNP-002", "edited after the copy was made"):
        box.apply()
    assert (box.apply(force=True), code.read_text()) == (["brief", "code"], "2\n")


def test_the_history_is_there_and_commits_come_back_as_a_branch_also_from_a_fork(in_project, open_box):
    folder = in_project.folder
    in_project.write("a", "0\n")
    git(folder, "init", "add .", "commit -m first", "remote add origin https://me:a-made-up-password@a.test/r.git")
    with closing(open_box(workdir=".", copy=True)) as box:
        assert output(box, "git status --short; git log --format=%s; git fsck") == ["first"]
        assert "a-made-up-password" not in box.exec("cat .git/config").stdout
        output(box, "echo 1 >> a; git commit -qam parent; echo 'touch hooked' > .git/hooks/post-checkout")
        with box.fork() as fork:
            output(fork, "echo 2 >> a; git commit -qam fork")
    assert (fork.apply(), (folder / "a").read_text()) == (["a"], "0\n1\n2\n")
    assert git(folder, f"log --format=%s mur/{box.session_id}").split() == ["parent", "first"]
    assert git(folder, f"log --format=%s mur/{fork.session_id}").split() == ["fork", "parent", "first"]
    assert not (folder / ".git/hooks/post-checkout").exists()


def test_a_worktree_can_be_committed_in(in_project, open_box):
    in_project.write("main/a", "0\n")
    git(in_project.folder / "main", "init", "add .", "commit -m first", "worktree add ../linked")
    with closing(open_box(workdir="linked")) as box:
        output(box, "echo 1 >> a; git commit -qam second")
    assert git(in_project.folder / "main", f"log --format=%s mur/{box.session_id}").split() == ["second", "first"]


def test_a_fork_with_no_workdir_begins_as_its_parent_is_and_outlives_it(open_box):
    box = open_box(env={"GIVEN": "yes"})
    output(box, "mkdir d; head -c 3000000 /dev/urandom > d/file; printf 'echo ran' > tool; chmod +x tool; ln -s d link")
    before = output(box, "md5sum link/file")
    with box.fork() as fork:
        box.close()
        assert output(fork, "./tool; echo $GIVEN; md5sum link/file") == ["ran", "yes", *before]


def test_a_root_sandboxs_changes_come_back(in_project, open_box, caplog):
    file = in_project.write("work/file", "before\n")
    in_project.write("work/murmur.yaml", "untouched")
    with closing(open_box("root", workdir="work")) as box:
        output(box, "echo after >> file")
    assert (file.read_text(), "left behind" in caplog.text) == ("before\nafter\n", False)
