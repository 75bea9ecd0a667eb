"""docs/commands.md, from the commands' own help."""

import inspect
from functools import cache
from pathlib import Path

import typer

from murmur_cli.app import add_commands, app

REFERENCE = Path(__file__).parents[2] / "docs/commands.md"
HEAD = """\
# Commands

Each takes `--help`. The exit code is 0, or 1 for an [error](errors.md), or 2 for a mistake on the command line. A
session is named [as `mur trace` names it](traces.md#naming-a-session).
"""


@cache
def mur():
    add_commands()
    return typer.main.get_command(app)


def commands(command=None, path="mur"):
    """Each command and group, with the words that call it."""
    command = command or mur()
    yield path, command
    for name in command.list_commands(None) if hasattr(command, "commands") else ():
        yield from commands(command.get_command(None, name), f"{path} {name}")


def reference():
    leaves = [(path, command) for path, command in commands() if command.params or not hasattr(command, "commands")]
    return "\n".join([HEAD, *("\n".join(_section(*each)) for each in leaves)])


def write_reference():
    REFERENCE.write_text(reference())


def _section(path, command):
    yield from (f"## {path}", "", inspect.cleandoc(command.help), "")
    context = typer.Context(command)
    rows = [row for each in command.params if (row := each.get_help_record(context))]
    if rows:
        yield from ("| | |", "|---|---|")
        yield from (
            f"| `{_cell(usage)}` | {_cell(' '.join(text.split())).replace('<', '&lt;')} |" for usage, text in rows
        )
        yield ""


def _cell(text):
    return text.replace("|", "\\|")
