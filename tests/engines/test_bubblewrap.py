import os
import shutil
import sys

import pytest

from tests.support.project import bash

# Ubuntu's AppArmor profile leaves a sandbox its capabilities, and denies each use. This wrapper has a second seccomp
# filter fail mount, unshare and PR_CAPBSET_DROP in its place, and grants no capability to bind a low port.
CONFINED_BWRAP = """#!{python}
import os, struct, sys
LOAD, IF_EQUAL, RETURN = 0x20, 0x15, 6
steps = [(LOAD, 0, 0, 0), (IF_EQUAL, 5, 0, 165), (IF_EQUAL, 4, 0, 272), (IF_EQUAL, 0, 2, 157), (LOAD, 0, 0, 16)]
steps += [(IF_EQUAL, 1, 0, 24), (RETURN, 0, 0, 0x7FFF0000), (RETURN, 0, 0, 0x50001)]
denials, writing = os.pipe()
os.write(writing, b"".join(struct.pack("HBBI", *step) for step in steps))
os.set_inheritable(denials, True)
assert "CAP_NET_BIND_SERVICE" not in sys.argv
words = ["--add-seccomp-fd" if word == "--seccomp" else word for word in sys.argv[1:]]
os.execv("{bwrap}", ["bwrap", "--add-seccomp-fd", str(denials), *words])
"""


@pytest.fixture
def project(project, tmp_path):
    """On a machine where no Docker daemon answers."""
    project.use_engine("bubblewrap")
    project.env |= {"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"}
    del project.env["MURMUR_ENGINE"]
    return project


def test_it_is_chosen_with_a_notice_when_no_daemon_answers(project):
    project.scripted()
    done = project.mur("run", "--task", "Go.")
    assert done.returncode == 0
    assert "using bubblewrap" in done.stderr
    assert "cannot apply cgroup_memory_bytes" in done.stderr
    assert project.sessions()[0].event("session_start").items() >= {"engine": "bubblewrap", "image": "host"}.items()


def test_the_demo_runs_with_no_daemon(project, tmp_path):
    assert project.mur("demo", env={"TMPDIR": str(tmp_path)}).stdout.count("✓") == 4


@pytest.mark.parametrize(
    ("sandbox", "error"),
    [
        ({"engine": "docker"}, "no Docker daemon answers"),
        ({"image": "python:3.12"}, "no Docker daemon answers"),
        ({"runtime": "runsc"}, "no Docker daemon answers"),
        ({"engine": "bubblewrap", "image": "python:3.12"}, "refuses sandbox.image python:3.12"),
        ({"engine": "bubblewrap", "dockerfile": "Dockerfile"}, "refuses sandbox.dockerfile"),
        ({"engine": "bubblewrap", "runtime": "runsc"}, "refuses sandbox.runtime"),
    ],
)
def test_it_never_stands_in_for_what_the_manifest_names(project, sandbox, error):
    project.write("Dockerfile", "FROM scratch\n")
    project.scripted(sandbox=sandbox)
    done = project.mur("run", "--task", "Go.")
    assert done.returncode == 1
    assert error in done.stderr


def test_with_no_engine_at_all_the_error_says_what_to_install(project):
    project.scripted()
    done = project.mur("run", "--task", "Go.", env={"PATH": "/nowhere"})
    assert (done.returncode, done.stderr.count("error[")) == (1, 1)
    assert "sudo apt-get install bubblewrap" in done.stderr


def test_where_user_namespaces_are_forbidden_the_error_says_how_to_allow_them(project):
    project.scripted()
    forbidding = ["--unshare-user", "--disable-userns", "--dev-bind", "/", "/"]
    project.launcher = [shutil.which("bwrap"), *forbidding, *project.launcher]
    done = project.mur("run", "--task", "Go.")
    assert done.returncode == 1
    assert "hint: allow user namespaces" in done.stderr
    assert project.sessions()[0].events("shell") == []


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the stand-in has the numbers of x86-64's system calls")
def test_it_starts_where_apparmor_denies_capabilities_and_tells_root_why_it_cannot(project, serve):
    wrapper = project.write("bin/bwrap", CONFINED_BWRAP.format(python=sys.executable, bwrap=shutil.which("bwrap")))
    wrapper.chmod(0o755)
    project.env["PATH"] = f"{wrapper.parent}:{project.env['PATH']}"
    if os.getuid() == 0:
        refused = project.mur("exec", "--manifest", project.write("root/murmur.yaml", "{name: r, version: 1}"), "true")
        assert (refused.returncode, "AppArmor's profile" in refused.stderr) == (1, True)
        shutil.rmtree(project.home / ".murmur", ignore_errors=True)
        project.become(4321)
    entry = f"localhost:{serve().port}"
    assert project.mur("exec", "--allow", entry, "--allow", "low.test:80", "curl", "-s", entry).stdout == "hello\n"


def test_nothing_runs_if_the_engine_leaves_out_a_mount_that_protects_the_workdir(project, tmp_path):
    careless = project.write(
        tmp_path / "bin/bwrap",
        f'#!/bin/bash\nexec {shutil.which("bwrap")} "${{@/#\\/workspace\\/script.yaml/\\/elsewhere}}"\n',
    )
    careless.chmod(0o755)
    project.write("odd name\\/file", "")
    project.scripted([bash("touch ran"), "done"], capabilities={"filesystem": {"read_only": ["odd name\\"]}})
    done = project.mur(
        "run", "--task", "Go.", "--workdir", ".", env={"PATH": f"{careless.parent}:{os.environ['PATH']}"}
    )
    assert "the engine left out 1 of the mounts that protect the workdir" in done.stderr
    assert (done.returncode, (project.folder / "ran").exists()) == (1, False)
