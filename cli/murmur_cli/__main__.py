"""The entry point of the `mur` command."""

import os
import resource
import sys
from contextlib import suppress
from typing import NoReturn

PLUGIN_SWITCH = "PYDANTIC_DISABLE_PLUGINS"
OPEN_FILES = 10_240 if sys.platform == "darwin" else 1 << 20  # macOS may refuse more, whatever its hard limit says


def main() -> NoReturn:
    disable_pydantic_plugins()
    raise_open_file_limit()

    from murmur_cli import app  # only now, so that no import can build a model with plugins

    app.main()


def disable_pydantic_plugins() -> None:
    """Keeps pydantic from loading installed plugins, which see every validated value and so the model's key.

    The switch holds for the whole process, so the command sets it and the library never does. Pydantic reads it each
    time it builds a model, so it must stay in `os.environ`. The user's own value is saved for a rig's programs.
    """
    os.environ[f"MURMUR_SAVED_{PLUGIN_SWITCH}"] = os.environ.get(PLUGIN_SWITCH, "")
    os.environ[PLUGIN_SWITCH] = "__all__"


def raise_open_file_limit() -> None:
    """Raises the soft limit on open files, which is usually too low for many sandboxes or connections.

    It holds for the whole process, so the library never does this. A sandbox's commands have a limit of their own.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
    if soft < wanted:
        with suppress(ValueError, OSError):  # most commands need few, and `mur serve` checks what it has
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


if __name__ == "__main__":
    main()
