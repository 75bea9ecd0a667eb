"""The image `host`: an empty root, with this machine's programs mounted read-only."""

import glob
import os
import sys
from pathlib import Path, PurePosixPath

from murmur.engines.contract import Bind, Content, Mount
from murmur.errors import MurError

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_ROOTS = ("bin", "sbin", "lib", "lib32", "lib64", "libx32")
# What programs need, by name, because the rest of /etc holds secrets.
_ETC = (
    "alternatives",
    "ca-certificates/extracted",
    "crypto-policies",
    "java*",
    "ld.so.cache",
    "localtime",
    "mime.types",
    "os-release",
    "pki/ca-trust",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "protocols",
    "python3*",
    "services",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
    "terminfo",
)


def root_links() -> dict[str, str]:
    """The top-level folders that are symbolic links on this machine, such as `bin`, with their targets."""
    return {name: os.readlink(f"/{name}") for name in _ROOTS if os.path.islink(f"/{name}")}


def check_host() -> None:
    """Raises MurError if this machine cannot provide the image `host`."""
    if sys.platform != "linux":
        raise MurError("E-ENG-002", "the image `host` works only on Linux", "remove it to use the default image")
    if not any(
        Path(folder, "python3").resolve().is_relative_to("/usr") and Path(folder, "python3").exists()
        for folder in PATH.split(":")
    ):
        hint = "install your system's python3 package: one in a home folder is not visible in the sandbox"
        raise MurError("E-ENG-002", "the image `host` needs a python3 under /usr", hint)


def host_mounts() -> list[Mount]:
    """The read-only mounts that give a sandbox this machine's programs, and the parts of /etc that they need."""
    links = root_links()
    folders = [Path("/", name) for name in ("usr", *_ROOTS) if name not in links]
    named = [Path(path) for pattern in _ETC for path in sorted(glob.glob(f"/etc/{pattern}"))]
    binds = [Bind(PurePosixPath(path), path.resolve()) for path in folders + named if path.exists()]
    return [
        *binds,
        Content(PurePosixPath("/etc/nsswitch.conf"), b"passwd: files\ngroup: files\nhosts: files dns\n"),
    ]
