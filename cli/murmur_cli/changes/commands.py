"""`mur changes`, `mur apply` and `mur undo`."""

from typing import Annotated

import typer

from murmur_cli.options import SessionArgument, SessionsFolderOption


def changes(
    session: SessionArgument = None,
    other: Annotated[
        str | None, typer.Argument(metavar="[OTHER]", help="Show how this session's result differs from SESSION's.")
    ] = None,
    patch: Annotated[bool, typer.Option("--patch", "-p", help="Print a patch that `git apply` takes.")] = False,
    workdir: SessionsFolderOption = None,
) -> None:
    """Show which files a session changed, or compare two sessions."""
    from murmur_cli.changes.comparison import show_comparison
    from murmur_cli.changes.output import show_changes, show_patch

    if session is not None and other is not None:
        show_comparison(session, other, workdir, as_patch=patch)
    else:
        (show_patch if patch else show_changes)(session, workdir)


def apply(
    session: SessionArgument = None,
    ignored: Annotated[
        bool, typer.Option("--ignored", help="Also bring in caches, and the files that git ignores.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Also overwrite your edits. They are stored first.")] = False,
    workdir: SessionsFolderOption = None,
) -> None:
    """Bring a session's work into your folder, if it worked in a copy."""
    from murmur_cli.changes.output import apply_changes

    apply_changes(session, workdir, with_ignored=ignored, force=force)


def undo(
    session: SessionArgument = None,
    redo: Annotated[bool, typer.Option("--redo", help="Take back the undo.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Also overwrite later edits. They are stored first.")] = False,
    workdir: SessionsFolderOption = None,
) -> None:
    """Put back the files that a session changed in your folder."""
    from murmur_cli.changes.output import undo_changes

    undo_changes(session, workdir, redo=redo, force=force)


def register(mur: typer.Typer) -> None:
    mur.command()(changes)
    mur.command()(apply)
    mur.command()(undo)
