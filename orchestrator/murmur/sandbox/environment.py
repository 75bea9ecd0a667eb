"""What a command finds around it: its variables, and who it is."""

import os
import pwd
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase

from murmur.errors import Notice
from murmur.manifest.capsule import Capsule
from murmur.secrets import Secrets

_TOKENS = ("GITHUB", "GH", "NPM", "PYPI", "CARGO_REGISTRY", "HUGGING_FACE_HUB")
NEVER_PASSED = ("*_API_KEY", "AWS_*", "DOCKER_*", "KUBECONFIG", *(f"{name}_TOKEN" for name in _TOKENS))

# Not the host's own values: an image seldom has the host's locale, and a command has no terminal.
_DEFAULTS = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "LANG": "C.UTF-8",
    "LC_ALL": "C.UTF-8",
    "SHELL": "/bin/sh",  # or bash looks the user up at each start
    "TERM": "dumb",
    "TMPDIR": "/tmp",
}


def command_environment(
    capsule: Capsule, image: Mapping[str, str], ours: Mapping[str, str], secrets: Secrets
) -> dict[str, str]:
    """The variables of a command. `image` is the image's own ENV. `ours` is what makes the sandbox work, and wins."""
    chosen = {**image, **passed_variables(capsule, secrets)}
    defaults = {name: value for name, value in _DEFAULTS.items() if name != "LC_ALL" or "LANG" not in chosen}
    return _stripped({**defaults, **chosen, **ours}, capsule, secrets)


def passed_variables(capsule: Capsule, secrets: Secrets) -> dict[str, str]:
    """The host's variables that commands are given."""
    shell = capsule.manifest.capabilities.shell
    names = shell.baseline_env if shell else ()
    return _stripped({name: os.environ[name] for name in names if name in os.environ}, capsule, secrets)


def _stripped(variables: dict[str, str], capsule: Capsule, secrets: Secrets) -> dict[str, str]:
    shell = capsule.manifest.capabilities.shell
    patterns = (*NEVER_PASSED, *(shell.strip_env if shell else ()))
    return {
        name: value
        for name, value in variables.items()
        if not (_matches(name, patterns) or secrets.found_in_text(value))
    }


def withheld_variables(capsule: Capsule, secrets: Secrets) -> Iterator[Notice]:
    """Warns of each name in `baseline_env` that commands will not be given."""
    shell = capsule.manifest.capabilities.shell
    for index, name in enumerate(shell.baseline_env if shell else ()):
        if _matches(name, NEVER_PASSED) or secrets.found_in_text(os.environ.get(name, "")):
            key = ("capabilities", "shell", "baseline_env", index)
            yield capsule.warning(key, f"{name} is a credential, and is never given to commands")


def user_name(uid: int) -> str:
    try:
        name = pwd.getpwuid(uid).pw_name
    except KeyError:
        name = ""
    return name if re.fullmatch(r"[\w.-]+", name) else "capsule"


def account_files(user: tuple[int, int]) -> dict[str, str]:
    """The sandbox's /etc/passwd and /etc/group: git, ssh and Node fail for a uid that has no entry.

    HOME differs by session, so it is only in the environment.
    """
    uid, gid = user
    name = user_name(uid)
    users = {0: "root:x:0:0::/root:/bin/sh", 65534: "nobody:x:65534:65534::/:/bin/false"}
    groups = {0: "root:x:0:", 65534: "nogroup:x:65534:"}
    users[uid] = f"{name}:x:{uid}:{gid}:{name}:/tmp:/bin/sh"
    groups.setdefault(gid, f"{name}:x:{gid}:")
    return {"/etc/passwd": "\n".join([*users.values(), ""]), "/etc/group": "\n".join([*groups.values(), ""])}


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
