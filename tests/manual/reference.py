"""docs/reference/commands.md, from the commands' own help."""

import inspect
import os
import re
import typing
from functools import cache
from pathlib import Path

import typer

from murmur_cli.app import add_commands, app
from murmur_cli.help_page import argument_name, explanation, option_name

REFERENCE = Path(__file__).parents[2] / "docs/reference/commands.md"
HEAD = """\
# Commands

This page lists every command of `mur`, with the text that its `--help` prints.

A command exits with 0 on success, 1 after an [error](errors.md), and 2 after a mistake on the command line. Where a
command takes a session, name the session [as you do for `mur trace`](traces.md#naming-a-session).
"""

# The paths are under docs/. A command that is not here is explained with its group.
EXPLAINED_IN = {
    "mur": "start/install.md",
    "mur apply": "reference/copies.md#mur-apply",
    "mur beta": "reference/observability.md#beta-features",
    "mur build": "guides/artifacts.md#package-a-tool",
    "mur changes": "guides/changes.md#review-the-changes",
    "mur claude": "guides/agents.md#work-at-a-terminal",
    "mur codex": "guides/agents.md#work-at-a-terminal",
    "mur database": "guides/replicas.md#go-from-one-server-to-several",
    "mur demo": "start/first-run.md",
    "mur doctor": "reference/upkeep.md#mur-doctor",
    "mur eval": "guides/evaluations.md",
    "mur exec": "guides/running.md#run-a-command-or-a-shell",
    "mur init": "guides/repositories.md",
    "mur install": "guides/artifacts.md#install-an-artifact",
    "mur list": "guides/artifacts.md#install-an-artifact",
    "mur observe": "reference/observability.md#the-local-stack",
    "mur policy": "guides/network.md",
    "mur prune": "reference/upkeep.md#mur-prune",
    "mur ps": "guides/a2a.md",
    "mur publish": "guides/artifacts.md#package-a-tool",
    "mur rig": "guides/rigs.md",
    "mur run": "reference/sessions.md#mur-run",
    "mur schema": "reference/upkeep.md#schemas-for-editors",
    "mur send": "guides/a2a.md",
    "mur serve": "guides/serve.md",
    "mur shell": "guides/running.md#run-a-command-or-a-shell",
    "mur stop": "guides/a2a.md",
    "mur topology": "guides/observability.md#draw-which-session-called-which",
    "mur trace": "guides/traces.md",
    "mur trace export": "reference/observability.md#sending-a-session-later",
    "mur undo": "guides/changes.md#undo-a-session",
    "mur validate": "reference/manifest.md",
}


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
    context = typer.Context(command)
    described = [each for each in command.params if each.get_help_record(context)]
    arguments = [each for each in described if each.param_type_name == "argument"]
    options = ["[OPTIONS]"] if len(described) > len(arguments) else []
    usage = [path, *options, *map(argument_name, arguments), *["COMMAND"] * hasattr(command, "commands")]
    page = _page(path)
    heading = (REFERENCE.parent / page.partition("#")[0]).read_text().partition("\n")[0]
    title = heading.removeprefix("# ")
    yield from (f"## {path}", "", f"`{' '.join(usage)}`", "")
    yield from (_prose(inspect.cleandoc(command.help)), "", f"See [{title}]({page}).", "")
    if described:
        yield from ("| | |", "|---|---|")
        for each in described:
            cells = (
                f"`{argument_name(each) if each in arguments else option_name(each, context)}`",
                _prose(explanation(each)),
            )
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
        yield ""


def _page(path):
    page = EXPLAINED_IN.get(path) or EXPLAINED_IN[" ".join(path.split()[:2])]
    return os.path.relpath(page, "reference")


def choices(parameter):
    hint = parameter.type_descriptor.annotation
    return typing.get_args(hint) if typing.get_origin(hint) is typing.Literal else ()


def _prose(text):
    """Flags and placeholders as code, so that Markdown leaves them alone."""
    code = r"`[^`]*`|(--[a-z][\w-]*(?: \.$)?|\S*<\w+>)"
    return re.sub(code, lambda found: f"`{found[1]}`" if found[1] else found[0], text)
