"""Files under a git filter, with the real git-crypt and git-lfs."""

import shutil
import signal

import pytest

from tests.git.agent import IN_REPO, START, commit, run_agent
from tests.support.engines import require
from tests.support.project import bash, eventually

ROT13 = "tr a-z n-za-m"
FILTERS = {
    "git-crypt": "git-crypt init; echo '*.key filter=git-crypt diff=git-crypt' > .gitattributes",
    "git-lfs": "git lfs install --skip-repo; git lfs track '*.key'",
    "tr": f"echo '*.key filter=c' > .gitattributes; for to in clean smudge; do git config filter.c.$to '{ROT13}'; done",
}
EVERY_OBJECT = "git -C repo cat-file --batch-all-objects --batch | tr -cd '[:print:]\\n'"


@pytest.fixture
def filtered(sh):
    """Makes a repository whose `*.key` files are under a filter. `one.key` has an older version, tagged `old`."""

    def filtered(program):
        require(shutil.which(program), program)
        sh(f"""
            {START} {FILTERS[program]}
            echo madeup-old > one.key; echo madeup-two > two.key; git add .; git commit -qm keys; git tag old
            echo madeup-one > one.key; git commit -qam newer; touch *.key
        """)

    return filtered


def checked_out(sh, branch, *names):
    """The files of a branch, as the user's git would write them."""
    return [sh(f"git -C repo cat-file --filters {branch}:'{name}'") for name in names]


@pytest.mark.parametrize(
    ("program", "engine"), [("git-crypt", "docker"), ("git-lfs", "docker"), *((each, "bubblewrap") for each in FILTERS)]
)
def test_filtered_files_are_committed_as_the_users_git_would_commit_them(project, sh, filtered, program, engine):
    project.use_engine(engine)
    filtered(program)
    run = run_agent(
        project,
        "git status --short; echo 2 >> a; git commit -qam plain; git show --format= --name-only",
        "echo ruined > one.key; git checkout -q one.key; rm two.key; git reset -q --hard; cat one.key two.key",
        "echo madeup-more >> one.key; git stash -q; git stash pop -q; git commit -qam edit",
        "mkdir d; echo madeup-new > 'd/né w.key'; git mv two.key d/moved.key; git add .; git commit -qm new",
        "echo madeup-stashed > stashed.key; git stash -qu; git status --short",
    )
    assert run.session.stdouts == ["a", "madeup-one\nmadeup-two", "", "", ""]
    assert run.session.exit_codes == [0] * 5
    assert "madeup" not in sh(EVERY_OBJECT)
    assert sh(f"git -C repo show --format= --name-only {run.branch}~2") == "a"
    files = checked_out(sh, run.branch, "one.key", "d/né w.key", "d/moved.key")
    assert files == ["madeup-one\nmadeup-more", "madeup-new", "madeup-two"]
    sh(run.advice("reset"))
    assert sh("cd repo; git fsck --no-dangling; git status --short") == ""
    assert sh(f"{run.advice('apply')} > /dev/null; cat repo/stashed.key") == "madeup-stashed"


@pytest.mark.parametrize("program", FILTERS)
def test_an_old_version_that_the_agent_checks_out_is_readable_afterwards(project, sh, filtered, program):
    filtered(program)
    run = run_agent(project, "git checkout old -- one.key && git commit -qm back")
    assert "warning" not in run.stderr
    assert sh("cat repo/one.key") == "madeup-old"
    assert sh(f"git -C repo rev-parse {run.branch}:one.key") == sh("git -C repo rev-parse old:one.key")


@pytest.mark.parametrize("program", FILTERS)
def test_a_branch_with_the_first_filtered_files_is_readable_afterwards(project, sh, filtered, program):
    filtered(program)
    sh("cd repo; git checkout -qfb plain old~")
    run_agent(project, "git checkout -q main")
    assert sh("cat repo/*.key") == "madeup-one\nmadeup-two"


@pytest.mark.parametrize("program", FILTERS)
def test_an_agent_that_goes_around_the_filter_commits_nothing_raw(project, sh, filtered, program):
    filtered(program)
    run = run_agent(
        project,
        "echo madeup-raw > two.key",
        "git update-index --cacheinfo 100644,$(git hash-object -w --no-filters two.key),two.key",
        "git commit -qm raw; git rm -q .gitattributes; echo madeup-bare > one.key; git commit -qam bare",
    )
    assert "madeup" not in sh(EVERY_OBJECT)
    assert "no longer covers one.key, two.key" in run.stderr
    assert "take it with" not in run.stderr
    assert sh("cat repo/*.key") == "madeup-bare\nmadeup-raw"
    sh("git -C repo checkout .gitattributes")
    assert checked_out(sh, run.branch, "one.key", "two.key") == ["madeup-bare", "madeup-raw"]


@pytest.mark.parametrize("program", FILTERS)
def test_a_file_that_the_agent_moves_from_under_its_filter_stays_filtered(project, sh, filtered, program):
    filtered(program)
    sh("cd repo; seq -f madeup-%g 20 > long.key; git add .; git commit -qm long")
    edit = "true" if program == "git-lfs" else "echo madeup-21 >> long.txt"  # LFS is for files that have no lines
    run = run_agent(
        project,
        "git mv one.key one.txt; git commit -qm stored; rm one.txt; git checkout one.txt",
        f"mv two.key two.txt; mv long.key long.txt; {edit}; echo plain > new.txt",
        "git add two.* long.* new.txt; git commit -qam clear; echo madeup-more >> two.txt; git commit -qam edit",
    )
    assert run.session.exit_codes == [0] * 3
    assert "madeup" not in sh(EVERY_OBJECT)
    assert "moved long.txt, one.txt, two.txt to where the filter" in run.stderr
    assert "take it with" not in run.stderr
    assert sh(f"cat repo/one.txt; git -C repo show {run.branch}:new.txt") == "madeup-one\nplain"
    sh("sed -i s/key/txt/ repo/.gitattributes")
    assert checked_out(sh, run.branch, "one.txt", "two.txt") == ["madeup-one", "madeup-two\nmadeup-more"]


@pytest.mark.parametrize("program", ["git-crypt", "git-lfs"])
def test_a_file_that_is_moved_and_restored_with_no_commit_is_readable_afterwards(project, sh, filtered, program):
    filtered(program)
    run = run_agent(project, "git mv one.key one.txt; rm one.txt; git checkout one.txt")
    assert "moved one.txt to where the filter" in run.stderr
    assert sh("cat repo/one.txt") == "madeup-one"


@pytest.mark.parametrize("program", ["git-crypt", "git-lfs"])
def test_files_that_git_had_before_their_filter_are_filtered_once_a_commit_covers_them(project, sh, filtered, program):
    filtered(program)
    sh("""
        cd repo; echo early > committed.txt; git add .; git commit -qm raw; echo early-too > staged.txt; git add .
        sed -n s/key/txt/p .gitattributes > ~/line; cat ~/line >> .gitattributes
    """)
    run = run_agent(project, "echo 2 >> a; git commit -qm other a; git commit -qam cover")
    assert sh(f"git -C repo diff-tree --name-only HEAD {run.branch}~") == "a"
    assert sh(f"git -C repo grep -l early {run.branch} || true") == ""
    assert checked_out(sh, run.branch, "committed.txt", "staged.txt") == ["early", "early-too"]


def test_a_secret_that_the_agent_commits_before_its_attribute_is_never_in_clear(project, sh, filtered):
    filtered("git-crypt")
    cover = "echo '*.pem filter=git-crypt' >> .gitattributes"
    run = run_agent(project, f"{cover}; echo madeup-new > n.pem; git add n.pem; git commit -qm a; git commit -qam b")
    assert "madeup" not in sh(EVERY_OBJECT)
    sh(run.advice("reset"))
    assert sh("git -C repo status --short") == ""


def test_a_move_that_the_attributes_follow_needs_no_warning(project, sh, filtered):
    filtered("git-crypt")
    run = run_agent(
        project,
        "mv one.key one.txt; git add .; git commit -qm move; sed -n s/key/txt/p .gitattributes > t; "
        "cat t >> .gitattributes; git commit -qam cover",
    )
    assert "madeup" not in sh(EVERY_OBJECT)
    assert "warning" not in run.stderr
    assert checked_out(sh, run.branch, "one.txt") == ["madeup-one"]


def test_the_attributes_of_an_untracked_folder_count(project, sh, filtered):
    filtered("git-crypt")
    sh("cd repo; mkdir d; echo '*.yml filter=git-crypt' > d/.gitattributes; echo madeup-new > d/new.yml")
    run = run_agent(project, "git add d/new.yml; git commit -qm new")
    assert "madeup" not in sh(EVERY_OBJECT)
    assert checked_out(sh, run.branch, "d/new.yml") == ["madeup-new"]


def test_an_encrypted_file_keeps_its_line_ends(project, sh, filtered):
    filtered("git-crypt")
    sh(r"""
        cd repo; git config core.autocrlf input; mkdir d; printf 'madeup\r\n' > 'd/w [1].key'
        git add .; git commit -qm crlf
    """)
    run = run_agent(project, r"printf 'more\r\n' | tee -a d/w*; git stash -q; git stash pop -q; git commit -qam edit")
    assert (project.folder / "repo/d/w [1].key").read_bytes() == b"madeup\r\nmore\r\n"
    sh(run.advice("reset"))
    assert sh("git -C repo status --short") == ""


@pytest.mark.parametrize(
    ("program", "edit"),
    [
        ("git-crypt", "echo more >> one.key; git commit -qam blind"),
        ("git-crypt", "sed -i 1imore one.key"),
        ("tr", "echo more >> one.key; git commit -qam blind; git checkout main~ -- one.key"),
        ("tr", "git checkout -q old; sed -i s/q/Q/ one.key"),
    ],
)
def test_an_edit_of_a_version_that_the_agent_could_not_read_is_named(project, sh, filtered, program, edit):
    filtered(program)
    run = run_agent(project, f"git checkout old -- one.key; {edit}")
    assert any("warning" in line and "one.key" in line for line in run.stderr.splitlines())
    assert "take it with" not in run.stderr
    project.mur("undo", *IN_REPO)
    assert sh("cat repo/one.key") == "madeup-one"


def test_in_a_locked_repository_a_new_secret_stays_out_of_the_commits_and_is_not_lost(project, sh, filtered):
    filtered("git-crypt")
    sh("cd repo; git-crypt lock")
    run = run_agent(
        project,
        f"rm one.key; git checkout one.key; echo madeup-first > new.key; git add .; {commit('c')}",
        "echo madeup-second > new.key; git commit -qam second",
    )
    assert "madeup" not in sh(EVERY_OBJECT)
    assert "without their changes to new.key: the filter git-crypt is not set up" in run.stderr
    assert "one.key" not in run.stderr
    assert sh(f"git -C repo diff --name-only HEAD {run.branch}") == "c"
    assert sh("cat repo/new.key ~/.murmur/unfiltered/*/*/new.key") == "madeup-second\nmadeup-first"


def test_the_sandbox_gets_no_key_and_no_hidden_file_in_clear(project, sh, filtered):
    filtered("git-crypt")
    sh("cd repo; echo '.env filter=git-crypt' >> .gitattributes; echo hidden-value > .env; git add .; git commit -m e")
    run = run_agent(
        project,
        "grep -rlsa -e 'hidden-valu[e]' -e 'GITCRYPTKE[Y]' /run/murmur .git",
        "git cat-file --filters HEAD:.env | grep -a hidden",
        "git cat-file blob HEAD:.env > copy.key",
    )
    assert run.session.stdouts == ["", "", ""]
    assert b"hidden-value" not in (project.folder / "repo/copy.key").read_bytes()
    assert "copy.key unreadable on disk" in run.stderr


def test_files_that_the_agent_puts_under_lfs_reach_the_users_store(project, sh):
    require(shutil.which("git-lfs"), "git-lfs")
    sh(f"{START} git lfs install --skip-repo")
    track = "git lfs install --skip-repo; git lfs track '*.key'"
    run = run_agent(project, f"{track}; echo madeup > big.key; git add .; git commit -qm big; git lfs ls-files -n")
    assert run.session.stdouts[0].endswith("big.key")
    assert "madeup" not in sh(EVERY_OBJECT)
    assert checked_out(sh, run.branch, "big.key") == ["madeup"]


@pytest.mark.parametrize(
    "command",
    [
        "./filter.sh",
        "sh filter.sh",
        "$PWD/filter.sh",
        "filter.sh",
        "~/link",
        "~/wrapper",
        "~/finder",
        "\\$(git rev-parse --show-toplevel)/filter.sh",
        "\\$GIT_DIR/../filter.sh",
    ],
)
def test_the_host_runs_no_filter_that_the_agent_could_write(project, sh, command):
    project.env["PATH"] += f":{project.folder}/repo"
    sh(f"""
        {START} printf '#!/bin/sh\\n{ROT13}\\n' > filter.sh; ln -s $PWD/filter.sh ~/link
        printf '#!/bin/sh\\nexec %s/filter.sh\\n' $PWD > ~/wrapper
        printf '#!/bin/sh\\nexec $(git rev-parse --show-toplevel)/filter.sh\\n' > ~/finder
        chmod +x filter.sh ~/wrapper ~/finder
        {FILTERS["tr"]}; echo madeup | tee one.key > two.key; touch -d 2020-01-01 *.key; git add .; git commit -qm keys
        git config filter.c.clean "{command}"; git config filter.c.smudge "{command}"
    """)
    run = run_agent(
        project, f"echo 'touch {project.home}/ran' >> filter.sh; echo madeup-more >> one.key; git commit -qam edit"
    )
    assert not (project.home / "ran").exists()
    assert "madeup" not in sh(EVERY_OBJECT)
    assert "without their changes to one.key: the filter c " in run.stderr
    assert sh(f"git -C repo diff-tree --name-only HEAD {run.branch}") == "filter.sh"
    assert sh("cat repo/one.key") == "madeup\nmadeup-more"


def test_after_a_kill_the_next_run_filters_the_commits_and_mends_the_files(project, sh, filtered):
    filtered("git-crypt")
    work = "echo madeup-more > two.key; git commit -qam edit; git checkout old -- one.key"
    project.scripted([bash(f"{work}; touch done; sleep 100")])
    process, session, _ = project.start_session("--task", "Go.", *IN_REPO)
    eventually((project.folder / "repo/done").exists)
    process.send_signal(signal.SIGKILL)
    process.wait(30)
    project.mur("exec", *IN_REPO, "--", "true")
    assert "madeup" not in sh(EVERY_OBJECT)
    assert checked_out(sh, f"mur/{session.id}", "two.key") == ["madeup-more"]
    assert sh("cat repo/one.key") == "madeup-old"
