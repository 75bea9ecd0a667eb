"""`mur trace`."""

import typer

app = typer.Typer(help="Read, compare and view recorded sessions.", no_args_is_help=True)
