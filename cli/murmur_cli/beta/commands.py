"""`mur beta`, and the commands that it switches on."""

from pathlib import Path
from typing import Annotated, Any

import typer

from murmur.errors import MurError, Notice
from murmur.locations import murmur_home
from murmur_cli.terminal import print_out, show_notice
from murmur_cli.usage import PlainCommand

FEATURES = {"topology": "Draw which session called which."}

Feature = Annotated[str, typer.Argument(help="A name from `mur beta list`.")]

app = typer.Typer(help="Switch on what may still change: topology, a graph of sessions.", no_args_is_help=True)


class BetaCommand(PlainCommand):
    """A command that is hidden and refused until the feature of its name is enabled.

    The settings are read only when the command is listed or run.
    """

    @property
    def hidden(self) -> bool:
        if not any((folder / "config.yaml").exists() for folder in (murmur_home(), Path(".murmur"))):
            return True  # without loading the libraries that read settings
        try:
            return not _is_enabled(str(self.name))
        except MurError:
            return True  # a broken file must not take the help away

    @hidden.setter
    def hidden(self, _: bool) -> None:
        pass

    def invoke(self, ctx: Any) -> Any:
        if not _is_enabled(str(self.name)):
            hint = f"run `mur beta enable {self.name}`"
            raise MurError("E-BET-001", f"mur {self.name} is a beta feature, and is not enabled", hint)
        return super().invoke(ctx)


@app.command("list")
def list_() -> None:
    """Show each beta feature, and whether it is enabled."""
    for name, summary in FEATURES.items():
        print_out(f"{name:<10} {'enabled' if _is_enabled(name) else 'disabled':<9} {summary}")


@app.command()
def enable(feature: Feature) -> None:
    """Enable a feature, in ~/.murmur/config.yaml."""
    _switch(feature, on=True)


@app.command()
def disable(feature: Feature) -> None:
    """Disable a feature, in ~/.murmur/config.yaml."""
    _switch(feature, on=False)


def _switch(feature: str, *, on: bool) -> None:
    from murmur_cli.beta.settings import plain_name, store

    name = plain_name(feature)
    if name not in FEATURES:
        raise MurError(
            "E-BET-002", f"there is no beta feature named {feature!r}", f"choose from: {', '.join(FEATURES)}"
        )
    store(name, on=on)
    print_out(f"Beta feature '{feature}' {'enabled' if on else 'disabled'}.")
    if not on and _is_enabled(name):
        show_notice(Notice("warning", f"./.murmur/config.yaml still enables {name} in this folder"))


def _is_enabled(name: str) -> bool:
    from murmur_cli.beta.settings import enabled_features

    return name in enabled_features()
