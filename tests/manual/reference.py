"""docs/reference/commands.md, from the commands' own help."""

import inspect
import re
import typing
from functools import cache
from pathlib import Path

import typer

from murmur_cli.app import add_commands, app

REFERENCE = Path(__file__).parents[2] / "docs/reference/commands.md"
HEAD = """\
# Commands

This page lists every command of `mur`, with the text that its `--help` prints.

A command exits with 0 on success, 1 after an [error](errors.md), and 2 after a mistake on the command line. Where a
command takes a session, name the session [as you do for `mur trace`](OLD:traces.md#naming-a-session).
"""

# A command that is not here is explained with its group.
EXPLAINED_IN = {
    "mur": "install.md",
    "mur apply": "copies.md#mur-apply",
    "mur beta": "topology.md#beta-features",
    "mur build": "artifacts.md#building-and-publishing",
    "mur changes": "undo.md#mur-changes",
    "mur demo": "../README.md",
    "mur doctor": "install.md#mur-doctor",
    "mur exec": "running.md#mur-exec-and-mur-shell",
    "mur eval": "evaluations.md",
    "mur init": "repositories.md",
    "mur install": "artifacts.md#installing",
    "mur list": "artifacts.md#installing",
    "mur observe": "observability.md#the-local-stack",
    "mur policy": "network.md#denials",
    "mur prune": "install.md#mur-prune",
    "mur ps": "a2a.md",
    "mur publish": "artifacts.md#building-and-publishing",
    "mur rig": "rigs.md",
    "mur run": "running.md#mur-run",
    "mur schema": "install.md#schemas-for-editors",
    "mur send": "a2a.md",
    "mur serve": "serve.md",
    "mur claude": "agents.md#at-a-terminal",
    "mur codex": "agents.md#at-a-terminal",
    "mur shell": "running.md#mur-exec-and-mur-shell",
    "mur stop": "a2a.md",
    "mur topology": "topology.md",
    "mur trace": "traces.md",
    "mur trace export": "observability.md#when-the-export-fails",
    "mur undo": "undo.md#mur-undo",
    "mur validate": "manifest.md",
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
    described = [(each, record[1]) for each in command.params if (record := each.get_help_record(context))]
    arguments = [each for each, _ in described if each.param_type_name == "argument"]
    options = ["[OPTIONS]"] if len(described) > len(arguments) else []
    usage = [path, *options, *map(_name, arguments), *["COMMAND"] * hasattr(command, "commands")]
    page = _page(path)
    heading = (REFERENCE.parent / page.partition("#")[0]).read_text().partition("\n")[0]
    title = "the README" if page.endswith("README.md") else heading.removeprefix("# ")
    yield from (f"## {path}", "", f"`{' '.join(usage)}`", "")
    yield from (_prose(inspect.cleandoc(command.help)), "", f"See [{title}]({page}).", "")
    if described:
        yield from ("| | |", "|---|---|")
        for each, text in described:
            cells = (f"`{_name(each) if each in arguments else _flags(each, context)}`", _prose(_plain(text)))
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
        yield ""


def _page(path):
    return EXPLAINED_IN.get(path) or EXPLAINED_IN[" ".join(path.split()[:2])]


def choices(parameter):
    hint = parameter.type_descriptor.annotation
    return typing.get_args(hint) if typing.get_origin(hint) is typing.Literal else ()


def _name(argument):
    name = "|".join(choices(argument)) or argument.metavar or argument.name.upper() + "..." * (argument.nargs == -1)
    return name if argument.required or name.startswith("[") else f"[{name}]"


def _flags(option, context):
    """Typer writes a value's type as `<str>`, and its choices as `<a|b>`."""
    kinds = {"<str>": "TEXT", "<path>": "PATH", "<int>": "N", "<float>": "N"}
    return re.sub(r"<(.*)>", lambda found: kinds.get(found[0], found[1]), option.get_help_record(context)[0])


def _plain(text):
    """Typer ends a help text with notes in brackets, such as `[default: 1; x>=0]`."""
    text, _, notes = " ".join(text.split()).partition(" [")
    default = re.search(r"default: ([^;\]]+)", notes)
    return f"{text} Default: `{default[1]}`." if default else text


def _prose(text):
    """Flags and placeholders as code, so that Markdown leaves them alone."""
    code = r"`[^`]*`|(--[a-z][\w-]*(?: \.$)?|\S*<\w+>)"
    return re.sub(code, lambda found: f"`{found[1]}`" if found[1] else found[0], text)
