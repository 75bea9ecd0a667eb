"""`mur validate`."""

from pathlib import Path
from typing import Annotated

import typer

from murmur_cli.options import NoEnvFileOption
from murmur_cli.terminal import one_line, print_out, show_notice


def validate(
    path: Annotated[Path, typer.Argument(help="The manifest, or its folder.")] = Path("murmur.yaml"),
    no_env_file: NoEnvFileOption = False,
) -> None:
    """Check a murmur.yaml for mistakes. This needs no Docker, no key and no installed artifact."""
    from murmur.manifest.capsule import load_capsule
    from murmur.session.preflight import check_capsule

    capsule = load_capsule(path, show_notice, env_file=not no_env_file)
    check_capsule(capsule, show_notice)
    print_out(one_line(f"{capsule.document.path} is valid: {capsule.manifest.name} v{capsule.manifest.version}"))
