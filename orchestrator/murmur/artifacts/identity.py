"""What an artifact is called: its name, its version, its platform, and its archive's file name."""

import os
import re

from murmur.manifest.fields import InvalidValueError

SUFFIX = ".mur.zip"
ANY_PLATFORM = "any"
PLATFORMS = tuple(f"{system}-{machine}" for system in ("linux", "darwin") for machine in ("x86_64", "aarch64"))
RESERVED_VERSIONS = ("latest", "stable", "edge")


def checked_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,99}", name):
        hint = "use up to 100 lower-case letters, digits and hyphens, as in word-count"
        raise InvalidValueError(f"{name!r} is not an artifact's name", hint, code="E-BLD-001")
    return name


def checked_version(version: str) -> str:
    hint = "write an exact version, such as 1.0.0"
    if version.lower() in RESERVED_VERSIONS:
        raise InvalidValueError(f"the version {version} is reserved", hint, code="E-REG-004")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,63}", version):
        raise InvalidValueError(f"{version!r} is not a version", hint)
    return version


def version_order(version: str) -> tuple[list[int], bool, list[int]]:
    """A sort key for versions: 1.10.0 comes after 1.9.0, and after 1.10.0-rc2."""
    release, _, preview = version.partition("+")[0].partition("-")
    return _numbers(release), not preview, _numbers(preview)


def _numbers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"[0-9]+", text)]


def sandbox_platform() -> str:
    """The platform that an artifact's program must be built for.

    It runs in the sandbox, which is Linux on a Mac too.
    """
    machine = os.uname().machine
    return "linux-" + {"arm64": "aarch64", "amd64": "x86_64"}.get(machine, machine)


def archive_name(name: str, version: str, platform: str = ANY_PLATFORM) -> str:
    return f"{name}-{version}{'' if platform == ANY_PLATFORM else '-' + platform}{SUFFIX}"


def split_platform(file_name: str) -> tuple[str, str]:
    """Splits an archive's file name into its `<name>-<version>` and its platform."""
    stem = file_name.removesuffix(SUFFIX)
    platform = next((each for each in PLATFORMS if stem.endswith(f"-{each}")), None)
    return (stem.removesuffix(f"-{platform}"), platform) if platform else (stem, ANY_PLATFORM)


def version_in(file_name: str, name: str) -> str | None:
    """The version in a file name, if it is an archive of `name`.

    A version must start with a digit, or `a-b-1.0` would be an archive of `a`.
    """
    match = re.fullmatch(rf"{re.escape(name)}-(v?[0-9][A-Za-z0-9._+-]{{0,62}})", split_platform(file_name)[0])
    return match[1] if match and file_name.endswith(SUFFIX) else None
