"""The system prompt, and `MURMUR.md`: what an agent is told about itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from murmur.drivers.messages import Body, PromptPrefix
from murmur.errors import MurError
from murmur.manifest.artifacts import Artifact
from murmur.manifest.capsule import Capsule
from murmur.manifest.document import Key
from murmur.text import read_text
from murmur.workspace.layout import OUT_FOLDER, Layout

if TYPE_CHECKING:
    from murmur.artifacts.resolve import ResolvedArtifact

INVENTORY_FILE = "MURMUR.md"


@dataclass(frozen=True)
class SystemPrompt:
    """A capsule's system prompt, and where it came from."""

    text: str = ""
    source: Literal["manifest", "cli", "none"] = "none"

    @property
    def sha(self) -> str | None:
        return Body(self.text.encode(errors="replace")).sha if self.text else None

    def with_preamble(self, capsule: Capsule) -> str:
        preamble = f"[Capsule]\nName: {capsule.manifest.name}\nVersion: {capsule.manifest.version}"
        return "\n\n".join(filter(None, [preamble, self.text]))


def system_prompt(
    capsule: Capsule, override: str | None = None, artifacts: Sequence["ResolvedArtifact"] = ()
) -> SystemPrompt:
    """The system prompt: `override` if it is given, or else the manifest's text, file or artifact."""
    if override is not None:
        return SystemPrompt(override.strip(), "cli")
    inference = capsule.manifest.inference
    if not inference:
        return SystemPrompt()
    text = (inference.system_prompt or "").strip()
    if name := inference.system_prompt_file:
        text = _read(capsule, ("inference", "system_prompt_file"), capsule.path(name))
    elif found := capsule.manifest.find_artifact(inference.system_prompt_artifact or ""):
        text = _artifact_text(capsule, found[0], found[1], artifacts)
    return SystemPrompt(text, "manifest" if text else "none")


def summary_prompt(capsule: Capsule) -> str | None:
    """The manifest's prompt for the summary that a compaction writes, if it has one."""
    rules = capsule.manifest.inference and capsule.manifest.inference.compaction
    if rules and rules.system_prompt_file:
        return _read(capsule, ("inference", "compaction", "system_prompt_file"), capsule.path(rules.system_prompt_file))
    return rules.system_prompt if rules else None


def inventory(capsule: Capsule, layout: Layout, prefix: PromptPrefix) -> str:
    """The text of `MURMUR.md`, which lists the agent's tools, hosts and folders."""
    grants = capsule.manifest.capabilities
    sections = {
        "Tools": [tool.name for tool in prefix.tools],
        "Hosts that can be reached": grants.network.allow,
        "Folders": [
            f"{layout.inside(layout.cwd)}: the working folder",
            f"{layout.inside(layout.folder / OUT_FOLDER)}: results",
            *(f"{layout.inside(layout.workdir / name)}: read-only" for name in grants.filesystem.read_only),
            *(
                f"{each.target}: {'writable' if each.writable else 'read-only'}"
                for each in capsule.manifest.sandbox.mounts
            ),
        ],
    }
    lines = [f"# {capsule.manifest.name} {capsule.manifest.version}"]
    for title, items in sections.items():
        lines += ["", f"## {title}", "", *(f"- {item}" for item in items or ["none"])]
    return "\n".join([*lines, ""])


def _artifact_text(capsule: Capsule, key: Key, entry: Artifact, artifacts: Sequence["ResolvedArtifact"]) -> str:
    """The prompt that an artifact holds. It is empty for a package that is not resolved, as in `mur validate`."""
    from murmur.artifacts.package import SKILL_FILE
    from murmur.artifacts.skills import skill_file

    package = next((each.package for each in artifacts if each.key == key), None)
    if not package:
        return _read(capsule, (*key, "source"), skill_file(capsule.path(entry.source))) if entry.source else ""
    if SKILL_FILE not in package.files:
        raise capsule.error("E-RUN-009", key, f"{entry.name} has no {SKILL_FILE}", "add it to its requires_files")
    return package.skill_text


def _read(capsule: Capsule, key: Key, path: Path) -> str:
    try:
        return read_text(path, hint="it is a path from the manifest's folder")
    except MurError as error:
        raise capsule.error("E-RUN-009", key, error.message, error.hint) from None
