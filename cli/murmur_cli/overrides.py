"""The capsule that a command works with: its manifest, or none, with the command's flags over it."""

from collections.abc import Sequence
from pathlib import Path

import typer

from murmur.manifest.agent import AgentSection
from murmur.manifest.capsule import Capsule
from murmur.manifest.fields import duplicates
from murmur.manifest.inference import Inference
from murmur.manifest.ports import PORT_FORMS, parse_port
from murmur_cli.terminal import show_notice


def overridden(
    capsule: Capsule,
    *,
    engine: str | None,
    allow: Sequence[str],
    capture: str | None,
    agent: AgentSection | None,
    model: str | None = None,
) -> Capsule:
    """The capsule with the flags that several commands share. Raises MurError for a bad entry in `allow`."""
    if agent:
        from murmur.manifest.providers import with_agent

        capsule = with_agent(capsule, agent, show_notice)
    if model:
        capsule = capsule.amended(inference=capsule.manifest.inference or Inference.model_construct())
        capsule = capsule.amended("inference", model=model)
    if engine:
        capsule = capsule.amended("sandbox", engine=engine)
    if capture:
        capsule = capsule.amended("trace", capture=capture, include_tool_output=False)
    return capsule.allowing(allow, "--allow") if allow else capsule


def publishing(capsule: Capsule, ports: Sequence[str]) -> Capsule:
    """The capsule with the ports of `-p`. Each replaces any earlier entry for the same port of the sandbox."""
    mappings = {each.inside: each for each in capsule.manifest.sandbox.port_mappings}
    for text in ports:
        try:
            mapping = parse_port(text)
        except ValueError as error:
            raise typer.BadParameter(f"{text!r} {error}; {PORT_FORMS}", param_hint="--publish") from None
        mappings[mapping.inside] = mapping
    for _, port in duplicates(str(each.host) for each in mappings.values() if each.host):
        raise typer.BadParameter(f"port {port} of this machine is named twice", param_hint="--publish")
    return capsule.amended("sandbox", ports=list(map(str, mappings.values()))) if ports else capsule


def hiding_env_files(capsule: Capsule, workdir: Path | None) -> Capsule:
    """A capsule that has no manifest, with what `mur init` would hide from its agent."""
    from murmur.workspace.hidden import untracked_env_files

    return capsule.amended("sandbox", hide=untracked_env_files(workdir)) if workdir and workdir.is_dir() else capsule
