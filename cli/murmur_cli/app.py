"""Assembles the `mur` command, and turns an error into a message and an exit code."""

import os
import signal
import sys
from typing import NoReturn

import typer
from typer.models import CommandInfo

from murmur.errors import MurError
from murmur_cli.bars import bars
from murmur_cli.run.commands import run, split_resume_option
from murmur_cli.terminal import prepare_streams, show_error
from murmur_cli.usage import PlainCommand, TopGroup, use_plain_classes
from murmur_cli.version import VersionOption

_HELP = """Run AI agents in a sandbox: a locked container that reaches only the hosts that you allow. Each run is
called a session, and leaves a trace: a record of all that happened, which the agent cannot alter.

To see it work, run `mur demo`. For more on a command, add --help to it.
"""

app = typer.Typer(
    help=_HELP,
    cls=TopGroup,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they print local variables, and one of those is the key
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback()
def _group(version: VersionOption = False) -> None:
    """With no callback, Typer would take a lone command for the whole program."""


def add_commands() -> None:
    """Registers every command. They are imported here because `mur run` needs none of the others."""
    from murmur_cli import (
        artifacts,
        beta,
        capsules,
        changes,
        demo,
        evaluation,
        init,
        observe,
        policy,
        rig,
        serve,
        shell,
        topology,
        trace,
        upkeep,
        validate,
    )

    app.command()(demo.demo)
    app.command()(init.init)
    app.command()(validate.validate)
    app.command()(run)
    shell.register(app)
    changes.register(app)
    rig.register(app)
    serve.register(app)
    artifacts.register(app)
    capsules.register(app)
    app.add_typer(trace.app, name="trace")
    app.add_typer(evaluation.app, name="eval")
    app.add_typer(policy.app, name="policy")
    app.add_typer(observe.app, name="observe")
    app.add_typer(beta.app, name="beta")
    app.command(cls=beta.BetaCommand)(topology.topology)
    upkeep.register(app)
    use_plain_classes(app)


def _keep_only(name: str) -> None:
    """Drops the other commands, if one has this name. Typer would build them all, which takes 40 ms."""
    commands = [each for each in app.registered_commands if name == _name_of(each)]
    groups = [each for each in app.registered_groups if name == each.name]
    if commands or groups:
        app.registered_commands, app.registered_groups = commands, groups


def _name_of(command: CommandInfo) -> str:
    assert command.callback
    return command.name or command.callback.__name__


def main() -> NoReturn:
    """Runs the command in `sys.argv`, and exits the process."""
    prepare_streams()
    name = sys.argv[1] if sys.argv[1:] else ""
    if name == "run":  # scripts start it many times, and loading the other commands takes 20 ms
        app.command(cls=PlainCommand)(run)
        sys.argv[2:] = split_resume_option(sys.argv[2:])
    else:
        add_commands()
        _keep_only(name)
    status = 0
    try:
        app(prog_name="mur")
    except MurError as error:
        show_error(error)
        status = 1
    except SystemExit as request:
        status = int(request.code or 0)
    bars.close()
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        status = status or 128 + signal.SIGPIPE
    # Everything is closed by now. Teardown would take a tenth of a second, and wait for abandoned DNS lookups.
    os._exit(status)
