"""Lays out `--help`: the commands by job, the options by subject, and last the words that the page has used."""

import inspect
import re
import typing
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from typer.core import TyperCommand, TyperGroup

from murmur_cli.glossary import definitions_for
from murmur_cli.options import SANDBOX

JOBS = {
    "Confine the agent that you have": ("claude", "codex", "exec", "shell", "policy"),
    "See what an agent did, and keep it or take it back": ("changes", "apply", "undo", "trace", "observe", "topology"),
    "Make an agent of your own": ("init", "validate", "run", "schema"),
    "Test and compare agents": ("eval", "rig"),
    "Keep agents running, for yourself or a team": ("ps", "send", "stop", "serve", "database"),
    "Give an agent more tools, and skills: instructions for one kind of task": ("install", "list", "build", "publish"),
    "Try mur, and look after it": ("demo", "doctor", "prune", "beta"),
}
INTRODUCED = ("session", "trace")  # by the first paragraph of `mur --help`

_NAME_COLUMNS = 24  # a longer name gets a line to itself
_VALUE_NAMES = {"<str>": "TEXT", "<path>": "PATH", "<int>": "N", "<float>": "N"}

_Rows = list[tuple[str, str]]


def write_help(command: TyperCommand | TyperGroup, context: Any, formatter: Any) -> None:
    """Writes a command's page of help with Click's formatter."""
    is_top = context.parent is None
    description = inspect.cleandoc(command.help or "")
    listed = _commands(command, by_job=is_top) if isinstance(command, TyperGroup) else {}
    sections = listed | _parameters(command, context)
    said = " ".join([description, *(text for rows in sections.values() for _, text in rows)])
    sections["Words"] = [row for row in definitions_for(said) if not (is_top and row[0] in INTRODUCED)]

    command.format_usage(context, formatter)
    formatter.write_paragraph()
    with formatter.indentation():
        formatter.write_text(description)
    for title, rows in sections.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows, col_max=_NAME_COLUMNS)


def usage_pieces(command: TyperCommand) -> list[str]:
    """What follows a command's name in its line of usage."""
    return ["[OPTIONS]", *(argument_name(each) for each in command.params if each.param_type_name == "argument")]


def argument_name(argument: Any) -> str:
    """An argument as it stands in a line of usage: in capitals, and in brackets if it may be left out."""
    hint = argument.type_descriptor.annotation
    choices = "|".join(typing.get_args(hint)) if typing.get_origin(hint) is typing.Literal else ""
    name: str = choices or argument.metavar or argument.name.upper() + "..." * (argument.nargs == -1)
    return name if argument.required or name.startswith("[") else f"[{name}]"


def option_name(option: Any, context: Any) -> str:
    """An option's flags and value. Typer writes a value's type as `<str>`, and its choices as `<a|b>`."""
    return re.sub(r"<(.*)>", lambda found: _VALUE_NAMES.get(found[0], found[1]), option.get_help_record(context)[0])


def explanation(parameter: Any) -> str:
    """A parameter's help, with its default and its variable as sentences."""
    sentences = [parameter.help or ""]
    if not isinstance(parameter.default, bool) and parameter.default not in (None, ""):
        sentences.append("Default: this folder." if str(parameter.default) == "." else f"Default: {parameter.default}.")
    if parameter.required and parameter.param_type_name == "option":
        sentences.append("Required.")
    if parameter.envvar:
        sentences.append(f"{parameter.envvar} also sets it.")
    return " ".join(sentences)


def _commands(group: TyperGroup, *, by_job: bool) -> dict[str, _Rows]:
    """Each command with its first sentence. The names are of one width, so that the sections line up."""
    shown = {name: command for name, command in group.commands.items() if not command.hidden}
    width = max(map(len, shown))
    rows = {name: (name.ljust(width), command.get_short_help_str(limit=200)) for name, command in shown.items()}
    jobs = {job: [rows.pop(name) for name in names if name in rows] for job, names in JOBS.items()} if by_job else {}
    return jobs | {"Commands": [*rows.values()]}


def _parameters(command: TyperCommand | TyperGroup, context: Any) -> dict[str, _Rows]:
    sections = defaultdict[str, _Rows](list, {"Arguments": [], "Options": [], SANDBOX: []})
    for title, name, text in _parameter_rows(command, context):
        sections[title].append((name, text))
    return sections


def _parameter_rows(command: TyperCommand | TyperGroup, context: Any) -> Iterator[tuple[str, str, str]]:
    for each in command.get_params(context):
        if each.param_type_name == "argument":
            yield "Arguments", argument_name(each), explanation(each)
        elif each.get_help_record(context):
            yield getattr(each, "rich_help_panel", None) or "Options", option_name(each, context), explanation(each)
