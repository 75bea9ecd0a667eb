"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

ManifestOption = Annotated[Path, typer.Option("--manifest", metavar="PATH", help="The manifest, or its folder.")]
WorkdirOption = Annotated[
    Path | None,
    typer.Option("--workdir", metavar="DIR", help="Work in this folder, rather than in a new, empty one."),
]
NoEnvFileOption = Annotated[bool, typer.Option("--no-env-file", help="Do not read the .env beside the manifest.")]
