"""The user's time zone, in the form that a sandbox needs."""

import os
import re
from contextlib import suppress
from pathlib import Path

ZONES = Path("/usr/share/zoneinfo")


def time_zone() -> str:
    """The value for a sandbox's TZ: a name such as Asia/Tokyo, or a POSIX rule such as JST-9."""
    setting = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    if not setting.startswith("/"):
        return setting or "UTC"
    with suppress(OSError, IndexError, UnicodeError):
        if named := re.search(r"/zoneinfo[^/]*/(.+)", os.readlink(setting) if os.path.islink(setting) else setting):
            return named[1]
        return Path(setting).read_bytes().splitlines()[-1].decode("ascii")  # a zone's file ends with its rule
    return "UTC"


def zone_files() -> dict[str, bytes]:
    """The file of the user's zone, by its path. In an image that lacks it, libc would silently use UTC."""
    name = time_zone()
    if re.fullmatch(r"[\w+-]+(/[\w+-]+)*", name) and not name.endswith("UTC"):
        with suppress(OSError):
            return {str(ZONES / name): (ZONES / name).read_bytes()}
    return {}
