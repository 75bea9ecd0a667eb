"""Options that several commands take."""

from pathlib import Path
from typing import Annotated, Literal

import typer

SANDBOX = "The sandbox"  # a section of the help

ManifestOption = Annotated[Path, typer.Option("--manifest", metavar="PATH", help="The manifest, or its folder.")]
OptionalManifestOption = Annotated[
    Path | None, typer.Option(metavar="PATH", help="The manifest. The default is murmur.yaml, if there is one.")
]
WorkdirOption = Annotated[
    Path | None,
    typer.Option("--workdir", metavar="DIR", help="Work in this folder, rather than in a new, empty one."),
]
CopyOption = Annotated[
    bool,
    typer.Option(
        "--copy", help="Work in a private copy of --workdir, or of this folder. `mur apply` brings the changes back."
    ),
]
EngineOption = Annotated[
    Literal["docker", "bubblewrap", "kubernetes"] | None,
    typer.Option(help="What starts the sandbox. Overrides sandbox.engine.", rich_help_panel=SANDBOX),
]
AllowOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ENTRY",
        help="Let the sandbox reach a host or URL, such as https://example.com. Repeatable.",
        rich_help_panel=SANDBOX,
    ),
]
AskOption = Annotated[
    bool, typer.Option("--ask", help="Ask you before denying a host that is not allowed.", rich_help_panel=SANDBOX)
]
PublishOption = Annotated[
    list[str] | None,
    typer.Option(
        "--publish",
        "-p",
        metavar="[HOST_PORT:]PORT",
        help="Make a port of the sandbox reachable on 127.0.0.1. Repeatable.",
        rich_help_panel=SANDBOX,
    ),
]
UserOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The user that commands run as. With root, packages can be installed. Overrides sandbox.user.",
        rich_help_panel=SANDBOX,
    ),
]
ImageOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The container image. Overrides sandbox.image.", rich_help_panel=SANDBOX),
]
CaptureOption = Annotated[
    Literal["none", "meta", "content"] | None,
    typer.Option(help="How much of the prompts and output the trace keeps. Overrides trace.capture."),
]
NoEnvFileOption = Annotated[bool, typer.Option("--no-env-file", help="Do not read the .env beside the manifest.")]

ADDRESS_FORMS = "@N (@1 is the newest), an id or the end of one, or the path of a trace"
SessionArgument = Annotated[
    str | None, typer.Argument(metavar="[SESSION]", help=f"{ADDRESS_FORMS}. By default, the newest.")
]
SessionsFolderOption = Annotated[
    Path | None,
    typer.Option("--workdir", metavar="DIR", help="Where the sessions are. By default, ./workdir and ./.murmur."),
]
