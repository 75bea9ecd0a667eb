"""`mur install`, `list`, `build` and `publish`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from murmur.errors import Notice
from murmur_cli.options import ManifestOption
from murmur_cli.terminal import one_line, print_err, print_out, show_notice
from murmur_cli.wording import in_columns

_MANIFEST = Path("murmur.yaml")
_OUTCOMES = {
    "installed": "Installed {}",
    "present": "{} is already installed",
    "built-in": "{} is built in",
    "local": "{} is read from its source",
}

GlobalOption = Annotated[
    bool, typer.Option("--global", "-g", help="Use the artifacts in ~/.murmur, which all your projects share.")
]


def register(mur: typer.Typer) -> None:
    """Adds the commands."""
    mur.command()(install)
    mur.command("list")(list_installed)
    mur.command()(build)
    mur.command()(publish)


def install(
    reference: Annotated[
        str | None, typer.Argument(help="name[@version], github:owner/repo@tag, or a .mur.zip file.")
    ] = None,
    globally: GlobalOption = False,
    manifest: ManifestOption = _MANIFEST,
) -> None:
    """Install a tool or skill, or all that murmur.yaml names.

    Hooks and model drivers are installed in the same way. All four are called artifacts.
    """
    from murmur.artifacts.install import Installer
    from murmur.manifest.capsule import load_capsule

    project = None if globally else _folder(manifest)
    with closing(Installer(project, _show_with_downloads)) as installer:
        if reference is None:
            outcomes = installer.install_declared(load_capsule(manifest, show_notice, env_file=False))
        else:
            has_manifest = project and (manifest != _MANIFEST or manifest.exists())
            capsule = load_capsule(manifest, lambda _: None, env_file=False) if has_manifest else None
            outcomes = installer.install(reference, capsule)
    for outcome in outcomes:
        print_out(one_line(_OUTCOMES[outcome.state].format(outcome.label)))
    if not outcomes:
        print_out("The manifest declares no artifacts")


def list_installed(
    globally: GlobalOption = False,
    both: Annotated[bool, typer.Option("--all", help="Show the project's artifacts and the shared ones.")] = False,
    manifest: ManifestOption = _MANIFEST,
) -> None:
    """List the tools and skills that are installed."""
    from murmur.artifacts.store import stores

    if globally and both:
        raise typer.BadParameter("-g and --all cannot be combined")
    known = stores(_folder(manifest))
    shown = known if both else [known[-1 if globally else 0]]
    rows = [("NAME", "VERSION", "RUNTIME", "PLATFORM", "SCOPE")]
    rows += [(each.name, each.version, *each.describe(), each.scope) for store in shown for each in store.contents()]
    print_out("\n".join(in_columns([[one_line(cell) for cell in row[: None if both else -1]] for row in rows])))
    if len(rows) == 1:
        show_notice(Notice("note", "nothing is installed here; built-in artifacts need no install"))


def build(
    folder: Annotated[Path | None, typer.Argument(help="The artifact's folder; by default, this one.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="PATH", help="A .zip file, or a folder to write in.")
    ] = None,
    skill: Annotated[Path | None, typer.Option(metavar="DIR", help="Wrap the SKILL.md in this folder.")] = None,
) -> None:
    """Pack a tool or skill of your own into a .mur.zip file."""
    from murmur.artifacts import authoring

    if folder and skill:
        raise typer.BadParameter("give a folder or --skill, not both")
    path = authoring.build(skill or folder or Path(), output, show_notice, bare_skill=skill is not None)
    print_out(one_line(f"Built artifact: {path}"))


def publish(
    archive: Annotated[
        Path | None, typer.Argument(help="An archive, or the folder it was built from. By default, this one.")
    ] = None,
) -> None:
    """Make a .mur.zip available to all your projects on this machine."""
    from murmur.artifacts import authoring

    print_out(f"Published {authoring.publish(archive).label}")


def _folder(manifest: Path) -> Path:
    return manifest if manifest.is_dir() else manifest.parent


def _show_with_downloads(notice: Notice) -> None:
    """Where a download can have no bar, it gets one line."""
    if notice.work and not sys.stderr.isatty():
        print_err(one_line(notice.message[:1].upper() + notice.message[1:]))
    show_notice(notice)
