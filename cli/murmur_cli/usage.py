"""Words a bad value on the command line as one in a file is worded."""

from typing import Any

import typer
from typer.core import TyperGroup

from murmur.validation_messages import reword_pydantic_error


class PlainErrorGroup(TyperGroup):
    """The top command group, which rewords the messages that Typer passes on from pydantic.

    One class is enough, since every command's arguments are parsed within the top group's `invoke`.
    """

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.BadParameter as error:
            error.message = reword_pydantic_error(error.message)
            raise
