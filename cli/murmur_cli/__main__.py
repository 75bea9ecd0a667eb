"""The entry point of the `mur` command."""

import os
from typing import NoReturn

PLUGIN_SWITCH = "PYDANTIC_DISABLE_PLUGINS"


def main() -> NoReturn:
    disable_pydantic_plugins()

    from murmur_cli import app  # only now, so that no import can build a model with plugins

    app.main()


def disable_pydantic_plugins() -> None:
    """Keeps pydantic from loading installed plugins, which see every validated value and so the model's key.

    The switch holds for the whole process, so the command sets it and the library never does. Pydantic reads it each
    time it builds a model, so it must stay in `os.environ`. The user's own value is saved for a rig's programs.
    """
    os.environ[f"MURMUR_SAVED_{PLUGIN_SWITCH}"] = os.environ.get(PLUGIN_SWITCH, "")
    os.environ[PLUGIN_SWITCH] = "__all__"


if __name__ == "__main__":
    main()
