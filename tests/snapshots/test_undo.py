"""`mur changes` and `mur undo`, after real sessions."""

import os
import shutil
import stat
import subprocess

from tests.support.folders import contents, git
from tests.support.project import eventually

HERE = ["--workdir", "."]
ODD = os.fsdecode(b"odd\n\xff\x1b[2J name")


def execute(project, script, **options):
    done = project.mur("exec", *HERE, "--", "bash", "-ec", script, **options)
    assert done.returncode == 0, done.stderr
    return done


def test_a_sessions_changes_are_shown_undone_and_redone(project, tmp_path):
    project.use_engine("bubblewrap")
    root = project.folder
    for name in ("edited", "gone", "to-folder", "to-link/inner", "locked/inner", "private", "forced.log", ODD):
        project.write(name, f"{name}\r\nlast".encode(errors="surrogateescape"))
    project.write(".gitignore", "*.log\nbuild/\nsecret\n")
    project.write(".gitattributes", "* text=auto\n")
    project.write("package.json", '{"scripts": {"test": "true"}}')
    project.write("binary", bytes(range(256)) * 40)
    git(root, "init", "add .", "add -f forced.log", "commit -m first")
    for name in ("edited", "untracked", "secret", "build/big", ".env"):
        project.write(name, f"MINE={name}")
    (root / "empty").mkdir(0o750)
    (root / "link").symlink_to("edited")
    (root / "private").chmod(0o2640)
    (outside := tmp_path / "outside").mkdir()
    if os.getuid() == 0:  # whom no mode would stop
        subprocess.run(["chown", "-hR", "4321:4321", root, outside], check=True)
        project.become(4321)
    before = contents(root)
    shutil.copytree(root, copy := tmp_path / "copy", symlinks=True, ignore=shutil.ignore_patterns(".git"))

    ran = execute(
        project,
        f"""printf '\\033[2Jtheirs' | tee edited untracked forced.log odd* hidden >/dev/null; printf '\\0\\1' >> binary
        rm gone to-folder link; rmdir empty; mkdir to-folder; touch to-folder/x.log; ln -s private link
        rm -r to-link; ln -s {outside} to-link; mkfifo pipe; echo more >> locked/inner; chmod 0 locked/inner locked
        chmod 755 private; echo hidden > .gitignore; echo '* filter=planted' > .gitattributes
        mkdir -p .github/workflows sub/.git; touch .github/workflows/ci.yml sub/.git/config new.log
        mkdir -m 1755 sticky; touch sticky/file; echo '{{"scripts": {{"postinstall": "x"}}}}' > package.json""",
    )
    short = project.sessions()[0].id[-8:]
    assert f"`mur changes {short}`" in ran.stderr
    assert f"`mur undo {short}`" in ran.stderr
    assert stat.S_IMODE((project.home / ".murmur" / "snapshots").stat().st_mode) == 0o700
    after = contents(root)

    listed, ignored, triggers, _ = project.mur("changes").stdout.split("\n\n")
    for row in ("added    hidden", "changed  forced.log", "removed  empty/", "added    sticky/file", "pipe (pipe)"):
        assert f" {row}\n" in listed
    assert 'changed  "odd\\012\\377\\033[2J name"\n' in listed
    assert "private (mode 2640 to 755)" in listed
    assert "to-link (folder to link)" in listed
    assert not any(name in listed for name in ("secret", "build", ".env", "murmur", "sub/.git/config"))
    assert ignored.endswith(":\n  added    new.log")
    pointed_out = [line.split(":")[0].strip() for line in triggers.splitlines()[1:]]
    assert pointed_out == [".gitattributes", ".github/workflows/ci.yml", "package.json", "sub/.git/"]

    patch = project.mur("changes", "--patch", text=False).stdout
    (copy / ".gitattributes").rename(tmp_path / "attributes")  # or git would convert the line ends
    git(copy, "apply --exclude=.gitattributes", input=patch)
    patched = contents(copy)
    for name in ("edited", "binary", "hidden", "link", "to-link", "to-folder/x.log", "locked/inner", ODD):
        assert patched[name][1] == after[name][1]
    assert "gone" not in patched
    assert patched["private"][0] & stat.S_IXUSR

    project.write("hidden", "edited since")
    edited = contents(root)
    refused = project.mur("undo")
    assert (refused.returncode, contents(root)) == (1, edited)
    assert "edited later:\n  hidden\n  hint" in refused.stderr
    assert project.mur("undo", "--force").returncode == 0
    assert contents(root) == before | {"new.log": after["new.log"]}
    assert not os.listdir(outside)
    assert project.mur("undo", "--redo").returncode == 0
    assert contents(root) == edited


def test_a_killed_session_is_undone_only_when_forced_and_a_running_one_never(project):
    project.write("file", "mine")
    process = project.start("exec", *HERE, "--", "sh", "-c", "echo theirs > file; touch started; sleep 100")
    eventually((project.folder / "started").exists)
    assert "is running in" in project.mur("undo", "--force").stderr
    process.kill()
    process.wait()
    shown = project.mur("changes")
    assert "made 2 changes" in shown.stdout
    assert "includes every later edit" in shown.stderr
    assert "put back:\n  file\n  started\n" in project.mur("undo").stderr
    assert project.mur("undo", "--force").returncode == 0
    assert (project.folder / "file").read_text() == "mine"
    assert not (project.folder / "started").exists()


def test_a_session_with_nothing_to_undo_says_what_is_lost_and_points_to_the_one_before(project):
    project.use_engine("bubblewrap")
    project.write(".gitignore", "data/\n")
    project.write("data/file", "")
    *_, last = (execute(project, script) for script in ("touch first", "touch second", "rm -r data"))
    assert last.stderr.endswith("`mur undo` cannot restore: data\n")
    first, second, _ = (session.id[-8:] for session in project.sessions())
    assert f"`mur changes {second}`" in project.mur("changes").stderr
    assert project.mur("undo", second).stderr == ""
    assert f"`mur undo {first}`" in project.mur("undo", second).stderr
    assert f"`mur undo {first}`" in project.mur("undo").stderr
    assert set(contents(project.folder)) == {".gitignore", "first"}


def test_snapshots_go_with_their_sessions_and_leave_out_volumes(project):
    project.scripted(trace={"retain": {"max_sessions": 1}}, sandbox={"volumes": ["packages"]})
    project.write("packages/hosts", os.urandom(1 << 20))
    big = project.write("big", os.urandom(1 << 20))
    assert execute(project, "touch packages/new").stderr == ""
    (database,) = project.home.glob(".murmur/snapshots/*/store.sqlite")
    assert 1 << 20 < database.stat().st_size < 2 << 20
    big.unlink()
    execute(project, "true")
    assert database.stat().st_size < 1 << 17

    database.write_text("damaged " * 100)
    refused = project.mur("exec", *HERE, "--", "touch", "made")
    assert "error[E-SNP-001]" in refused.stderr
    assert not (project.folder / "made").exists()


def test_a_session_without_a_workdir_has_no_snapshot_and_loads_none_of_this(project):
    imports = project.mur("exec", "--", "true", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "murmur.session.program" in imports
    assert "snapshots" not in imports
    assert "there is no snapshot of ses_" in project.mur("undo").stderr
