"""A bad value on the command line, in the words that one in a file gets."""

from typing import Any

import typer
from typer.core import TyperGroup

from murmur.problems import plain_problem


class PlainErrorGroup(TyperGroup):
    """Typer passes on what pydantic says. Every command's arguments are parsed within the top group's `invoke`."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.BadParameter as error:
            error.message = plain_problem(error.message)
            raise
