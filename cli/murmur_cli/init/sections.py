"""A project's needs, as the parts of a manifest that `mur init` writes."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import yaml

from murmur.workspace.hidden import untracked_env_files
from murmur_cli.init.devcontainer import detect_devcontainer
from murmur_cli.init.needs import ProjectNeeds
from murmur_cli.init.node import detect_node
from murmur_cli.init.python import detect_python

_EDITOR = '  - name: murmur-tool-editor\n    version: "1.0.0"\n    runtime: tool\n'
_ANY_IMAGE = "# image: python:3.12    # any image; on Linux, `host` has this machine's own tools"
_PIP_USER = re.compile(r"(\bpip3? install\b[^;&|]*?) --user(?![\w-])")
_ENGINEER = "You are a careful engineer."


def detect_needs(folder: Path, *, with_devcontainer: bool) -> ProjectNeeds:
    needs = ProjectNeeds(hide=untracked_env_files(folder) if folder.is_dir() else [])
    if with_devcontainer:
        detect_devcontainer(folder, needs)
    detect_python(folder, needs)
    detect_node(folder, needs)
    if seen := [name for name in needs.secrets if not needs.secret_hosts(name) and not name.endswith("_USERNAME")]:
        why = "only a token that goes in a header, to a server with a valid certificate, can stay outside"
        needs.warnings.append(f"install scripts can read {', '.join(seen)}: {why}")
    return needs


def sections(needs: ProjectNeeds) -> dict[str, str]:
    """The parts of the manifest that depend on the project, by their names in the template."""
    sandbox = {
        "image": "\n".join(f"  {line}" for line in _image(needs)),
        "project": "".join(f"  {line}\n" for line in (*_hidden(needs), *_setup(needs), *_other_keys(needs))),
    }
    if not needs.is_project:
        return {"tools": "", "system_prompt": f"# system_prompt: {_ENGINEER}", **sandbox}
    prompt = " ".join([_ENGINEER, *needs.for_agent, "Commit your work, if this is a git repository."])
    return {"tools": _EDITOR, "system_prompt": f"system_prompt: {_scalar(prompt)}", **sandbox}


def _image(needs: ProjectNeeds) -> Iterator[str]:
    if needs.dockerfile:
        yield "# In its place. The build has the whole network, so read the Dockerfile first."
        yield "dockerfile:"
        yield from (f"  {key}: {_scalar(value)}" for key, value in needs.dockerfile.items() if key != "args")
        if args := needs.dockerfile.get("args"):
            yield from ("  args:", *(f"    {_scalar(name)}: {_scalar(value)}" for name, value in args.items()))
    else:
        yield f"image: {_scalar(needs.image)}" if needs.image else _ANY_IMAGE
    if needs.user:
        yield f"user: {_scalar(needs.user)}"


def _hidden(needs: ProjectNeeds) -> Iterator[str]:
    if needs.hide:
        yield "# Files that the agent cannot read, as patterns of .gitignore. The .env beside this file needs no entry."
        yield from ("hide:", *(f"  - {_scalar(pattern)}" for pattern in needs.hide))


def _setup(needs: ProjectNeeds) -> Iterator[str]:
    if not (lines := [*needs.run, *_devcontainer_commands(needs)]):
        return
    yield "setup:"
    yield "  # Before the first turn, in the sandbox."
    yield from ("  run:", *(f"    - {_scalar(line)}" for line in lines))
    yield "  # Open to set-up, and closed before the agent starts."
    yield from ("  allow:", *(f"    - {_scalar(entry)}" for entry in needs.allow))


def _devcontainer_commands(needs: ProjectNeeds) -> Iterator[str]:
    """Its commands, less the `--user` that pip refuses in a virtual environment."""
    for line in needs.devcontainer_run:
        yield _PIP_USER.sub(r"\1", line) if ".venv" in needs.volumes else line


def _other_keys(needs: ProjectNeeds) -> Iterator[str]:
    if needs.ports:
        yield "# Published on this machine's loopback. The first of two is the host's, and 0 takes any free one."
        yield "ports:"
    for port in needs.ports:
        yield f"  - {port.inside}" if port.host == port.inside else f'  - "{port}"'
    if needs.volumes:
        yield "# Kept between sessions. Your own folders of these names are hidden, and stay as they are."
        yield from ("volumes:", *(f"  - {_scalar(name)}" for name in needs.volumes))
    if env := _variables(needs):
        yield "# Variables for set-up and the agent."
        yield from ("env:", *(f"  {_scalar(name)}: {_scalar(value)}" for name, value in env.items()))
    if needs.secrets:
        yield "# With `hosts`, the value stays outside, and is put into requests to those. Without, set-up sees it."
        yield "secrets:"
    for name in needs.secrets:
        hosts = f", hosts: {json.dumps(found)}" if (found := needs.secret_hosts(name)) else ""
        yield f'  {name}: {{value: "${{{name}}}"{hosts}}}'


def _variables(needs: ProjectNeeds) -> dict[str, str]:
    """Those of the package tools, over those of the dev container. Both may add to PATH."""
    env = {name: value for name, value in needs.devcontainer_env.items() if name not in needs.secrets} | needs.env
    if "PATH" in needs.env:
        env["PATH"] = needs.env["PATH"].replace("${PATH}", needs.devcontainer_env.get("PATH", "${PATH}"))
    return env


def _scalar(text: str) -> str:
    style = None if text.isprintable() else '"'
    return yaml.safe_dump([text], width=sys.maxsize, allow_unicode=True, default_style=style)[2:].rstrip("\n")
