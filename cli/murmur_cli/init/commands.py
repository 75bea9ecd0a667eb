"""`mur init`."""

import json
import os
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from murmur.errors import MurError, Notice, io_error
from murmur.text import shorten
from murmur_cli.init.providers import PROVIDERS, ProviderName
from murmur_cli.terminal import one_line, print_out, show_notice

_TEMPLATE = Path(__file__).with_name("template.yaml")


def init(
    folder: Annotated[Path, typer.Argument(help="Where to write it.")] = Path(),
    provider: Annotated[ProviderName, typer.Option(help="Who serves the model.")] = "anthropic",
    model: Annotated[str | None, typer.Option(help="The model, if not the provider's usual one.")] = None,
    endpoint: Annotated[str | None, typer.Option(metavar="URL", help="The API, if not at its usual address.")] = None,
    no_devcontainer: Annotated[bool, typer.Option("--no-devcontainer", help="Ignore devcontainer.json.")] = False,
) -> None:
    """Write a murmur.yaml, the file that describes an agent. An existing one is never overwritten.

    In a Python or Node project it gets the project's set-up, with the hosts that your own package tools use.
    From a devcontainer.json it gets the image, the variables, the ports and the commands.
    """
    from murmur.manifest.providers import url_variable
    from murmur_cli.init.sections import detect_needs, sections

    chosen, path = PROVIDERS[provider], folder / "murmur.yaml"
    needs = detect_needs(folder, with_devcontainer=not no_devcontainer)
    model = model or chosen.model
    variable = url_variable(provider) if provider in ("anthropic", "openai") and not endpoint else None
    if variable:
        endpoint = f"${{{variable}}}"
    fields = chosen.request_fields(model)
    text = Template(_TEMPLATE.read_text(encoding="utf-8")).substitute(
        name=_quoted(folder.resolve().name.strip() or "my-agent"),
        driver=f"murmur-driver-{chosen.driver}",
        endpoint=_quoted(endpoint or chosen.endpoint),
        model=_quoted(model),
        max_tokens=chosen.max_tokens(model),
        config=f"\n    config: {json.dumps(fields)}" if fields else "",
        api_key=f"api_key: ${{{chosen.key}}}" if chosen.key else "# api_key: ${MODEL_API_KEY}",
        **sections(needs),
    )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except OSError as error:
        if path.is_symlink() or path.exists():
            raise MurError("E-IO-003", f"{path} already exists", "edit it, or name another folder") from None
        raise io_error(error, f"write {path}") from None
    for warning in needs.warnings:
        show_notice(Notice("warning", one_line(warning)))
    kind = f" for a {' and '.join(needs.kinds)} project" if needs.kinds else ""
    source = f", from {needs.devcontainer}" if needs.devcontainer else ""
    build = f" It builds {needs.dockerfile['path']}, with the whole network." if needs.dockerfile else ""
    reach = f" Its set-up may reach {', '.join(needs.allow)}." if needs.allow else ""
    hidden = f" It hides {shorten(', '.join(needs.hide), 200)} from the agent." if needs.hide else ""
    server = f" Its model's API is at the URL in {variable}." if variable else ""
    where = "" if folder == Path() else ", in that folder"
    print_out(one_line(f"Wrote {path}{kind}{source}.{build}{reach}{hidden}{server}") + f" Next{where}:\n")
    if chosen.key and not os.environ.get(chosen.key):
        print_out(f"  export {chosen.key}=…")
    for name, secret in needs.secrets.items():
        print_out(one_line(f"  export {name}=…    # {secret.what}"))
    if needs.is_project:
        flags = "--copy" if needs.needs_copy else "--workdir ."
        print_out(f'  mur run {flags} --task "Run the tests, and fix what fails."')
    else:
        print_out('  mur run --task "Write a program that prints the first ten primes, and run it."')


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
