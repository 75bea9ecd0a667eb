"""`mur beta`, and the commands that it switches on."""

from murmur_cli.beta.commands import BetaCommand, app

__all__ = ["BetaCommand", "app"]
