"""The classes of `mur`'s commands, which word their help and their errors plainly."""

from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from murmur.validation_messages import reword_pydantic_error


class PlainCommand(TyperCommand):
    """A command whose help is laid out by `help_page`, which is loaded only when it is asked for."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        from murmur_cli.help_page import usage_pieces

        return usage_pieces(self)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        from murmur_cli.help_page import write_help

        write_help(self, ctx, formatter)


class PlainGroup(TyperGroup):
    """A group of commands, with the same layout of help."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        from murmur_cli.help_page import write_help

        write_help(self, ctx, formatter)


class TopGroup(PlainGroup):
    """`mur` itself, which also rewords the messages that Typer passes on from pydantic.

    One class is enough for that, since every command's arguments are parsed within the top group's `invoke`.
    """

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.BadParameter as error:
            error.message = reword_pydantic_error(error.message)
            raise


def use_plain_classes(app: typer.Typer) -> None:
    """Gives these classes to all the commands and groups below `app`, but for those with a class of their own."""
    for command in app.registered_commands:
        if command.cls is TyperCommand:
            command.cls = PlainCommand
    for group in app.registered_groups:
        assert group.typer_instance
        group.cls = PlainGroup
        use_plain_classes(group.typer_instance)
