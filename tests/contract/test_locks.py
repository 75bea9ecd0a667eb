import os
import re
import stat

import pytest

from tests.contract.conftest import also_as_root
from tests.support.project import bash

SOMEONE = 4321


def test_the_sandbox_has_only_loopback_no_capabilities_and_a_read_only_root(project, engine, on_gvisor):
    session = project.commands(
        "tail -n +3 /proc/net/dev | cut -d: -f1",
        "grep -E '^(Cap(Inh|Prm|Eff|Bnd|Amb)|NoNewPrivs)' /proc/self/status /proc/1/status | cut -f2",
        "for f in /new /usr/new /etc/new /etc/hosts /proc/sys/kernel/hostname; do echo x > $f && echo wrote $f; done",
        "printf '#!/bin/sh\\necho ran' > /tmp/program && chmod +x /tmp/program && /tmp/program",
        "pwd; echo $HOME; whoami; cat /proc/1/comm",
        "python3 -c 'import ctypes; print(ctypes.CDLL(None).prctl(39, 0, 0, 0, 0))'",  # PR_GET_NO_NEW_PRIVS
        "unshare --user true",
    )
    interfaces, privileges, written, ran, place, no_new_privileges, _ = session.stdouts
    # A Pod always has a second interface. tests/cluster shows that nothing passes through it.
    assert interfaces.split() == (["lo", "eth0"] if engine == "kubernetes" else ["lo"])
    # gVisor's /proc lacks the last two lines.
    assert privileges.split() == (["0" * 16] * 4 if on_gvisor else ["0" * 16] * 5 + ["1"]) * 2
    assert no_new_privileges == "1"
    assert written == ""
    assert ran == "ran"
    assert place.split()[:2] == ["/workspace", "/workspace/.capsule-home"]
    assert place.split()[3] == "python3"
    assert session.exit_codes[-1] != 0


@also_as_root
def test_commands_cannot_reach_into_the_runtime(project, on_gvisor):
    ways = ("echo forged > {}/fd/1", "echo forged > {}/fd/2", "true < {}/fd/0", "cat {}/environ", "head -c1 {}/mem")
    attempts = [way.format(folder) for way in ways for folder in ("/proc/1", "/proc/1/task/1")]
    session = project.commands(*attempts, "ls /proc/self/fd")
    # Under gVisor, empty folders cover these, and root may look into them.
    refusal = "Permission denied" + "|Read-only file system|No such file" * on_gvisor
    assert all(re.search(refusal, output) for output in session.outputs[:-1]), session.outputs
    assert session.stdouts[-1].split() == ["0", "1", "2", "3"]  # the last is ls's own


@also_as_root
def test_a_run_with_the_default_settings_has_nothing_to_warn_of(project):
    project.scripted()
    assert "warning" not in project.mur("run", "--task", "Go.").stderr


@also_as_root
def test_the_hosts_keyrings_and_devices_are_out_of_reach(project):
    keyctl = {"x86_64": 250, "aarch64": 219}[os.uname().machine]
    ask = f"import ctypes; print(ctypes.CDLL(None).syscall({keyctl}, 0, -3, 1))"
    before = os.stat("/dev/full").st_mtime_ns
    session = project.commands(f"python3 -c '{ask}'", "touch /dev/full; echo written > /dev/null")
    assert session.stdouts[0] == "-1"
    assert session.exit_codes == [0, 0]
    assert os.stat("/dev/full").st_mtime_ns == before


def test_the_runtime_imports_nothing_from_the_workdir(project):
    for name in ("json.py", "sitecustomize.py", "socket.py"):
        project.write(name, "open('/workspace/imported', 'w')")
    assert project.commands("true", arguments=["--workdir", "."]).exit_codes == [0]
    assert not (project.folder / "imported").exists()


@also_as_root
def test_the_environment_holds_what_was_granted_and_no_credential(project):
    names = ["COLOUR", "BUILD_SECRET", "OTHER_API_KEY", "AWS_PROFILE", "GH_TOKEN"]
    project.env |= dict.fromkeys([*names, "UNLISTED"], "from-the-host")
    shell = {"baseline_env": names, "strip_env": ["*SECRET"]}
    session = project.commands("env | grep from-the-host", "echo $LANG $TMPDIR", capabilities={"shell": shell})
    assert session.stdouts == ["COLOUR=from-the-host", "C.UTF-8 /tmp"]


@pytest.mark.usefixtures("shared_disk")
def test_files_belong_to_a_user_who_is_not_root(project):
    owner = os.getuid() or SOMEONE
    if os.getuid() == 0:
        project.become(SOMEONE)
    session = project.commands(
        "mkdir made && echo x > made/file && git init -q && git -c user.email=a@b.test commit -q --allow-empty -m x",
        "cat /proc/self/oom_score_adj",
        "chmod 000 out .",
    )
    assert session.exit_codes == [0, 0, 0]
    assert session.stdouts[1] == "1000"
    for name in ("made", "made/file", "trace.jsonl", "out/result.txt"):
        assert (session.folder / name).stat().st_uid == owner
    assert session.result == "done"
    assert stat.S_IMODE((session.folder / "blobs").stat().st_mode) == 0o700


@pytest.mark.parametrize("name", ["my run:1,é", 'a "b"\nc,ro=true'])
def test_a_workdir_may_have_any_name(project, name):
    workdir = project.write(f"{name}/input.txt", "données").parent
    session = project.commands("cp input.txt copy.txt", arguments=["--workdir", workdir])
    assert (workdir / "copy.txt").read_text() == "données"
    assert session.folder.parent == workdir / ".murmur"


def test_a_protected_or_hidden_path_may_have_any_name(project):
    names = ["a,ro=false", "b,source=etc", 'c:rw,"d']
    for name in names:
        project.write(f"{name}/file", "kept")
    project.write("e:f,g/workdir/record", "hidden")
    project.write("e:f,g/script.yaml", [bash("cat */file; for f in */file; do echo x > $f; done; ls e*/workdir"), "ok"])
    project.scripted(capabilities={"filesystem": {"read_only": names}})
    (project.folder / "murmur.yaml").rename(project.folder / "e:f,g/murmur.yaml")
    session = project.run("--manifest", "e:f,g", "--workdir", ".")
    assert session.stdouts == ["kept" * 3]
    assert session.outputs[0].count("Read-only file system") == 3


def test_var_tmp_is_private_and_can_run_a_program(project):
    session = project.commands("cd /var/tmp; ls -A; cp /bin/echo . && ./echo ran; ls -A /tmp")
    assert session.stdouts == ["ran"]


@pytest.mark.parametrize(("source", "target"), [("var/tmp", "/var/tmp"), ("var", "/var")])
def test_a_mount_may_take_the_place_of_var_tmp(project, source, target):
    project.write("var/tmp/mine", "shown")
    session = project.commands("cat /var/tmp/mine", sandbox={"mounts": [{"source": source, "target": target}]})
    assert session.stdouts == ["shown"]
