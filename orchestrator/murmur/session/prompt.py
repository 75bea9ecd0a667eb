"""The system prompt, and `MURMUR.md`: what an agent is told about itself."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from murmur.drivers.messages import Body, Brief
from murmur.errors import MurError
from murmur.manifest.capsule import Capsule
from murmur.manifest.document import Key
from murmur.session.layout import OUT_FOLDER, Layout
from murmur.text import read_text

INVENTORY_FILE = "MURMUR.md"
SKILL_FILE = "skill.md"


@dataclass(frozen=True)
class SystemPrompt:
    text: str = ""
    source: Literal["manifest", "cli", "none"] = "none"

    @property
    def sha(self) -> str | None:
        return Body(self.text.encode(errors="replace")).sha if self.text else None

    def with_preamble(self, capsule: Capsule) -> str:
        preamble = f"[Capsule]\nName: {capsule.manifest.name}\nVersion: {capsule.manifest.version}"
        return "\n\n".join(filter(None, [preamble, self.text]))


def system_prompt(capsule: Capsule, override: str | None = None) -> SystemPrompt:
    if override is not None:
        return SystemPrompt(override.strip(), "cli")
    inference = capsule.manifest.inference
    if not inference:
        return SystemPrompt()
    text = (inference.system_prompt or "").strip()
    if name := inference.system_prompt_file:
        text = _read(capsule, ("inference", "system_prompt_file"), capsule.path(name))
    elif found := capsule.manifest.find_artifact(inference.system_prompt_artifact or ""):
        key, artifact = found
        if not artifact.source:
            raise capsule.error("E-RUN-008", key, f"{artifact.name} is not installed", "give it a local `source`")
        text = _read(capsule, (*key, "source"), _skill_file(capsule.path(artifact.source)))
    return SystemPrompt(text, "manifest" if text else "none")


def inventory(capsule: Capsule, layout: Layout, brief: Brief) -> str:
    grants = capsule.manifest.capabilities
    sections = {
        "Tools": [tool.name for tool in brief.tools],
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


def _skill_file(source: Path) -> Path:
    if not source.is_dir():
        return source
    return next((path for path in sorted(source.iterdir()) if path.name.lower() == SKILL_FILE), source / SKILL_FILE)


def _read(capsule: Capsule, key: Key, path: Path) -> str:
    try:
        return read_text(path, hint="it is a path from the manifest's folder")
    except MurError as error:
        raise capsule.error("E-RUN-009", key, error.message, error.hint) from None
