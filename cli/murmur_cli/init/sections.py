"""A project's needs, as the parts of a manifest that `mur init` writes."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import yaml

from murmur.workspace.hidden import untracked_env_files
from murmur_cli.init.needs import ProjectNeeds
from murmur_cli.init.node import detect_node
from murmur_cli.init.python import detect_python

_EDITOR = '  - name: murmur-tool-editor\n    version: "1.0.0"\n    runtime: tool\n'
_ENGINEER = "You are a careful engineer."


def detect_needs(folder: Path) -> ProjectNeeds:
    needs = ProjectNeeds(hide=untracked_env_files(folder) if folder.is_dir() else [])
    detect_python(folder, needs)
    detect_node(folder, needs)
    if seen := [name for name in needs.secrets if not needs.secret_hosts(name) and not name.endswith("_USERNAME")]:
        why = "only a token that goes in a header, to a server with a valid certificate, can stay outside"
        needs.warnings.append(f"install scripts can read {', '.join(seen)}: {why}")
    return needs


def sections(needs: ProjectNeeds) -> dict[str, str]:
    """The parts of the manifest that depend on the project, by their names in the template."""
    project = "".join(f"  {line}\n" for line in (*_hidden(needs), *(_setup(needs) if needs.kinds else ())))
    if not needs.kinds:
        return {"tools": "", "system_prompt": f"# system_prompt: {_ENGINEER}", "project": project}
    prompt = " ".join([_ENGINEER, *needs.for_agent, "Commit your work, if this is a git repository."])
    return {"tools": _EDITOR, "system_prompt": f"system_prompt: {_scalar(prompt)}", "project": project}


def _hidden(needs: ProjectNeeds) -> Iterator[str]:
    if needs.hide:
        yield "# Files that the agent cannot read, as patterns of .gitignore. The .env beside this file needs no entry."
        yield from ("hide:", *(f"  - {_scalar(pattern)}" for pattern in needs.hide))


def _setup(needs: ProjectNeeds) -> Iterator[str]:
    yield "setup:"
    yield "  # Before the first turn, in the sandbox."
    yield from ("  run:", *(f"    - {_scalar(line)}" for line in needs.run))
    yield "  # Open to set-up, and closed before the agent starts."
    yield from ("  allow:", *(f"    - {_scalar(entry)}" for entry in needs.allow))
    if needs.volumes:
        yield "# Kept between sessions. Your own folders of these names are hidden, and stay as they are."
        yield from ("volumes:", *(f"  - {_scalar(name)}" for name in needs.volumes))
    if needs.env:
        yield "# Variables for set-up and the agent."
        yield from ("env:", *(f"  {name}: {_scalar(value)}" for name, value in needs.env.items()))
    if needs.secrets:
        yield "# With `hosts`, the value stays outside, and is put into requests to those. Without, set-up sees it."
        yield "secrets:"
    for name in needs.secrets:
        hosts = f", hosts: {json.dumps(found)}" if (found := needs.secret_hosts(name)) else ""
        yield f'  {name}: {{value: "${{{name}}}"{hosts}}}'


def _scalar(text: str) -> str:
    style = None if text.isprintable() else '"'
    return yaml.safe_dump([text], width=sys.maxsize, allow_unicode=True, default_style=style)[2:].rstrip("\n")
