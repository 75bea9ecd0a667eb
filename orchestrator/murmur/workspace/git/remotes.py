"""What git in a sandbox knows of the world outside: the remotes that its policy reaches, and the tokens for them."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from murmur.manifest.capsule import Capsule
from murmur.network.entries import DEFAULT_PORTS, Destination, PolicyEntry, parse_destination
from murmur.workspace.git.config import Setting

_URL = re.compile(r"(?P<scheme>https?|ssh|git)://(?:(?P<user>[^/:]*)(?::[^/]*)?@)?(?P<host>[^/@]+)(?P<path>/[^?#]*).*")
_SCP_STYLE = re.compile(r"(?P<scheme>)(?:(?P<user>[^/:@]+)@)?(?P<host>[^/:@]+):(?![/:]/|:)(?P<path>.+)")
_REMOTE_KEY = re.compile(r"remote\.(?P<name>.+)\.(?P<kind>url|pushurl)")

# GitHub takes a token only as the password of this user. Other servers take any user, and a URL's own comes first.
_DEFAULT_USER = "x-access-token"
_HELPER = (
    '!f() {{ grep -qiE {hosts} && case ${name} in *://*|"") ;;'
    ' *:*) echo "username=${{{name}%%:*}}"; echo "password=${{{name}#*:}}";;'
    ' *) echo "password=${name}";; esac; }}; f'
)


def credential_settings(capsule: Capsule) -> Iterator[Setting]:
    """Has git give a secret's placeholder to that secret's hosts, when one of them asks for a login."""
    for name, secret in capsule.manifest.sandbox.secrets.items():  # git takes the first that answers
        if secret.hosts:
            yield "credential.username", _DEFAULT_USER
            hosts = shlex.quote(f"^host=({'|'.join(map(_host_pattern, secret.host_entries))})$")
            yield "credential.helper", _HELPER.format(hosts=hosts, name=name)


def _host_pattern(entry: PolicyEntry) -> str:
    """Matches a host as git names it to a helper, which is with a port only if the URL has one."""
    host = rf"\[{entry.host}]" if ":" in entry.host else r".*\." * entry.wildcard + entry.host.replace(".", r"\.")
    return f"{host}(:{entry.port or '[0-9]+'})" + "?" * (entry.port in (None, *DEFAULT_PORTS.values()))


def remote_settings(users: Sequence[Setting], capsule: Capsule, *, has_filters: bool) -> Iterator[Setting]:
    """Gives each remote its URL, less any login, if the policy reaches it. If not, git says why when it is used.

    With `has_filters` none takes a push, since the agent's commits are filtered only on their way back to the user.
    """
    for key, written in users:
        if not (remote := _REMOTE_KEY.fullmatch(key)):
            continue
        url, name, is_for_push = _rewritten(written, users), remote["name"], remote["kind"] == "pushurl"
        parts = _URL.fullmatch(url) or _SCP_STYLE.fullmatch(url)
        if not parts or not (reached := _reached_url(parts, capsule)):
            why = f"capabilities.network.allow does not reach {parts['host']}" if parts else "it is not on the network"
            yield from _closed(name, why, only_push=is_for_push)
            continue
        if not (has_filters and is_for_push):
            yield key, reached
        if has_filters:
            yield from _closed(name, "files under git-crypt, LFS or another filter would go out raw", only_push=True)


def _closed(remote: str, why: str, *, only_push: bool) -> Iterator[Setting]:
    """Git takes this URL for a path, and so runs the remote's programs here."""
    message = f"murmur: this remote is closed: {why}. The user gets your commits when the session ends."
    yield f"remote.{remote}.{'pushurl' if only_push else 'url'}", "unreachable"
    for program in ("receivepack",) if only_push else ("receivepack", "uploadpack"):
        yield f"remote.{remote}.{program}", f"echo {shlex.quote(message)} >&2; false"


def _rewritten(url: str, users: Sequence[Setting]) -> str:
    """A URL after the user's `url.<base>.insteadOf`."""
    bases = {value: key[4:-10] for key, value in users if re.fullmatch(r"url\..+\.insteadof", key)}
    prefix = max(filter(url.startswith, bases), key=len, default=None)
    return url if prefix is None else bases[prefix] + url.removeprefix(prefix)


def _reached_url(parts: re.Match[str], capsule: Capsule) -> str | None:
    """The URL by which the sandbox can reach a remote. It has no ssh key, so there a token and HTTPS come first."""
    scheme, host, path = parts["scheme"], parts["host"], parts["path"]
    with suppress(ValueError):
        place = parse_destination(f"{scheme or 'ssh'}://{host}")
        is_reached = capsule.setup_policy.check(place).allowed
        if scheme in ("http", "https", "git"):
            return f"{scheme}://{host}{path}" if is_reached else None
        https = replace(place, scheme="https", port=DEFAULT_PORTS["https"])
        if capsule.setup_policy.check(https).allowed and (not is_reached or _has_secret(capsule, https)):
            return f"https://{https}/{path.lstrip('/')}".replace(f":{https.port}/", "/", 1)
        user = f"{parts['user']}@" if parts["user"] else ""  # in ssh, it is no secret
        if is_reached:
            return f"ssh://{user}{host}{path}" if scheme else f"{user}{host}:{path}"
    return None


def _has_secret(capsule: Capsule, place: Destination) -> bool:
    secrets = capsule.manifest.sandbox.secrets.values()
    return any(entry.matches(place) for secret in secrets for entry in secret.host_entries)
