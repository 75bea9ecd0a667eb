"""The image `host`: an empty root, with this machine's programs mounted read-only."""

import fnmatch
import glob
import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from murmur.engines.contract import Bind, Blank, Content, Mount
from murmur.errors import MurError

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_ROOTS = ("bin", "sbin", "lib", "lib32", "lib64", "libx32")
# What the programs of /usr read from /etc, by name: the rest holds secrets, also in files that anyone may read. So
# maven/settings.xml, pip.conf, npmrc, gitconfig, wgetrc and odbc.ini are left out, which is where logins go.
_ETC = {
    "system": """alternatives bash.bashrc debian_version ethertypes gai.conf host.conf inputrc ld.so.cache ld.so.conf
        ld.so.conf.d locale.alias localtime lsb-release magic magic.mime mailcap manpath.config mime.types netconfig
        networks os-release papersize protocols redhat-release rpc services shells terminfo timezone""",
    "certificates": """ca-certificates/extracted crypto-policies gnutls/config pki/ca-trust pki/java pki/tls/cert.pem
        pki/tls/certs pki/tls/openssl.cnf ssl/cert.pem ssl/certs ssl/openssl.cnf""",
    "languages": """.java/.systemPrefs clang* erlang ghc* groovy java* jvm* julia lua* mono/[0-9]* mono/config ocaml*
        octave.conf perl/Net php/*/cli php/*/mods-available php.d php.ini python3* pypy3* R/Makeconf R/Renviron
        R/Rprofile.site R/javaconf R/ldpaths R/repositories rubygems sbcl* tcltk""",
    "build tools": """ant.conf ant.d dpkg/dpkg.cfg dpkg/origins dpkg/shlibs.* gdb gprofng.rc maven/logging
        maven/m2.conf maven/toolchains.xml m2.conf openmpi rpm/macros*""",
    "databases": """odbcinst.ini postgresql-common/createcluster.conf postgresql-common/supported_versions
        postgresql-common/user_clusters""",
    "browsers": """chromium/master_preferences chromium/chromium.conf chromium.d firefox* fonts glvnd gtk-[0-9]*
        vulkan X11/Xsession.options X11/app-defaults X11/fonts X11/rgb.txt X11/xkb xdg/user-dirs.*""",
    "documents": """ImageMagick* asciidoc ghostscript groff highlight libreoffice matplotlibrc sgml texmf xml""",
    "editors": """emacs nanorc vim vimrc""",
}
# What their packages generate outside /etc.
_VAR = "cache/fontconfig lib/gems lib/ghc lib/ghostscript lib/sgml-base lib/texmf lib/xkb lib/xml-core"
_COPIED_BYTES = 16 << 10  # up to this size a file is copied, which costs bubblewrap far less than a mount
_LOADER_CACHE = "/etc/ld.so.cache"  # Python may need it to start, also in a sandbox that is given no `Content`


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


def host_mounts(left_to: Sequence[PurePosixPath] = ()) -> list[Mount]:
    """The read-only mounts that give a sandbox this machine's programs, and the parts of /etc that they need.

    No configuration is mounted at or below a path in `left_to`, where the manifest has a mount of its own.
    """
    links = root_links()
    folders = (f"/{name}" for name in ("usr", *_ROOTS) if name not in links)
    mounts: list[Mount] = [Bind(PurePosixPath(path), Path(path).resolve()) for path in folders if os.path.exists(path)]
    for path in (*_matches("/etc", " ".join(_ETC.values())), *_matches("/var", _VAR)):
        target = PurePosixPath(path)
        if not any(map(target.is_relative_to, left_to)):
            with suppress(OSError):  # a link that leads nowhere
                mounts += _configuration(target, path)
    return [*mounts, Content(PurePosixPath("/etc/nsswitch.conf"), b"passwd: files\ngroup: files\nhosts: files dns\n")]


def _matches(folder: str, patterns: str) -> Iterator[str]:
    """The paths in a folder that match these globs. Unlike `glob`, it lists the folder only once."""
    names = sorted(os.listdir(folder)) if os.access(folder, os.R_OK) else []
    for pattern in patterns.split():
        first, _, rest = pattern.partition("/")
        is_glob = "*" in first or "[" in first
        for name in fnmatch.filter(names, first) if is_glob else [first] if first in names else []:
            yield from sorted(glob.glob(f"{folder}/{name}/{rest}")) if rest else [f"{folder}/{name}"]


def _configuration(target: PurePosixPath, path: str) -> list[Mount]:
    """The mounts that show one of this machine's files or folders, as far as everyone may read it."""
    status = os.stat(path)
    if not _is_public(status):
        return []
    is_data = stat.S_ISREG(status.st_mode) and not status.st_mode & stat.S_IXOTH
    if is_data and status.st_size <= _COPIED_BYTES and path != _LOADER_CACHE:
        with open(path, "rb", buffering=0) as file:
            return [Content(target, file.readall())]
    source = os.path.realpath(path)
    return [Bind(target, Path(source)), *(_covers(path, source) if path.startswith("/etc/") else ())]


def _is_public(status: os.stat_result) -> bool:
    return bool(status.st_mode & stat.S_IROTH)


def _covers(target: str, source: str) -> Iterator[Mount]:
    """Mounts that hide what not everyone may read below a folder. The sandbox of its owner, such as root, could."""
    with suppress(OSError), os.scandir(source) as entries:
        for entry in entries:
            if entry.is_symlink():
                continue
            if not _is_public(entry.stat()):
                yield (Blank if entry.is_dir() else Content)(PurePosixPath(target, entry.name))
            elif entry.is_dir():
                yield from _covers(f"{target}/{entry.name}", entry.path)
