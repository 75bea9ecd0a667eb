"""What makes the machine's own Docker daemon a remote one: a disk that it cannot see, and an sshd in front of it."""

import ctypes
import getpass
import os
import shlex
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.engines import require
from tests.support.project import eventually
from tests.support.servers import free_port

CLONE_FS, CLONE_NEWNS = 0x200, 0x20000
SSHD = "/usr/sbin/sshd"


def _libc(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), name)


@contextmanager
def hidden_from_daemon(folder):
    """Meanwhile a folder, such as `tmp_path`, is empty to the daemon, and as ever to the test and what it starts.

    The test's thread moves into a mount namespace of its own, where the folder's files are mounted from elsewhere.
    """
    require(os.geteuid() == 0, "a mount namespace")
    storage = Path(tempfile.mkdtemp(dir=folder.parent))
    shutil.copystat(folder, storage)
    _move_entries(folder, storage)
    with open("/proc/thread-self/ns/mnt") as original:
        _libc("unshare", CLONE_NEWNS)
        try:
            subprocess.run(["mount", "--make-rslave", "/"], check=True)
            subprocess.run(["mount", "--bind", storage, folder], check=True)
            yield
        finally:
            here = os.getcwd()
            _libc("unshare", CLONE_FS)  # from the threads that the test has started
            _libc("setns", original.fileno(), CLONE_NEWNS)
            for made in folder.iterdir():  # Podman makes the source of a bind that it does not find
                shutil.rmtree(made)
            _move_entries(storage, folder)
            storage.rmdir()
            os.chdir(here)


def _move_entries(source, target):
    for entry in source.iterdir():
        entry.rename(target / entry.name)


@contextmanager
def ssh_server(folder):
    """Runs sshd on loopback with new keys. Gives the variables with which `mur` reaches the tests' daemon through it.

    ssh finds its config by the user's account and not by HOME, so PATH gets an `ssh` that names `folder/config`.
    """
    require(os.path.exists(SSHD) and os.geteuid() == 0, "sshd, of the package openssh-server,")
    Path("/run/sshd").mkdir(exist_ok=True)
    (folder / "bin").mkdir(parents=True)
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    port = free_port()
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f"Host Builder\nHostName 127.0.0.1\nHost *\nIdentityFile {folder}/user\nIdentitiesOnly yes\n"
        f"IdentityAgent none\nUserKnownHostsFile {folder}/known_hosts\nKexAlgorithms curve25519-sha256\n"
    )
    (folder / "bin/ssh").write_text(
        f'#!/bin/sh\nexec {shutil.which("ssh")} -F {shlex.quote(str(folder))}/config "$@"\n'
    )
    (folder / "bin/ssh").chmod(0o755)
    daemon = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        f"PidFile {folder}/pid\nStrictModes no\nAuthenticationMethods publickey\nPermitUserRC no\nUsePAM yes\n"
        f"SetEnv HOME={folder} DOCKER_HOST={daemon} PATH={Path(shutil.which('docker')).parent}:/usr/bin:/bin\n"
    )
    with subprocess.Popen([SSHD, "-D", "-f", folder / "sshd_config", "-E", folder / "log"]) as server:
        try:
            eventually((folder / "pid").exists)
            address = f"ssh://{getpass.getuser()}@Builder:{port}"
            yield {"DOCKER_HOST": address, "PATH": f"{folder}/bin:{os.environ['PATH']}"}
        finally:
            server.terminate()
