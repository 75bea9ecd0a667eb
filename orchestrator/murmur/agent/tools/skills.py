"""Skills: the tool that gives the model a skill's text, and the skill's other files in the sandbox."""

import shutil
from collections.abc import Mapping
from contextlib import AsyncExitStack
from itertools import chain
from pathlib import Path
from typing import Any

from murmur.agent.contract import TaskContext
from murmur.agent.tools.contract import ImmediateResult, Invocation, ToolResult
from murmur.agent.tools.executables import ARTIFACTS_FOLDER
from murmur.artifacts.package import SKILL_FILE, File
from murmur.artifacts.resolve import ResolvedArtifact
from murmur.artifacts.skills import skill_file
from murmur.drivers.messages import ToolSchema, tool_name
from murmur.errors import io_error
from murmur.manifest.capsule import MANIFEST_FILE
from murmur.sandbox.file_records import file_records
from murmur.sandbox.recorded import RecordedSandbox
from murmur.sandbox.transfer import put
from murmur.text import shorten
from murmur.threads import in_thread
from murmur.workspace.layout import SKILLS_FOLDER, SKILLS_MOUNT
from murmur.workspace.protected_paths import private_paths

MAX_NAMES_CHARACTERS = 2000


class Skill:
    """The tool that gives the model a skill's instructions. `files_note` says where its other files are."""

    def __init__(self, artifact: ResolvedArtifact, files_note: str) -> None:
        text = artifact.package.skill_text
        lines = (line.strip("#- ") for line in text.splitlines())
        about = artifact.package.manifest.description or next(filter(None, lines), artifact.entry.name)
        description = f"Gives you a skill's instructions. Call it before work that it covers: {shorten(about, 1024)}"
        self.schema = ToolSchema(tool_name(artifact.entry.name), description, {"type": "object", "properties": {}})
        self._text = (text if text.strip() else "(This skill is empty.)") + files_note

    def start(self, arguments: dict[str, Any], context: TaskContext) -> Invocation:
        return ImmediateResult(ToolResult(self._text, is_skill=True))


async def install_skill(artifact: ResolvedArtifact, sandbox: RecordedSandbox, stack: AsyncExitStack) -> str:
    """Puts a skill's other files in the sandbox, read-only, until `stack` is closed.

    Returns the note that tells the model where they are, which is empty if there are none.
    """
    if not (others := await in_thread(lambda: _other_files(artifact, sandbox))):
        return ""
    name, files = tool_name(artifact.entry.name), {"SKILL.md": artifact.package.files[SKILL_FILE], **others}
    try:
        if sandbox.plan.engine.shares_disk:
            place, folder = f"{SKILLS_MOUNT}/{name}", sandbox.layout.folder / SKILLS_FOLDER / name
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            await in_thread(lambda: _write(folder, files))
        else:  # nothing can be put in a read-only mount there, so only the modes forbid a change
            place = f"{ARTIFACTS_FOLDER}/{name}"
            records = (file_records(path, file.data, _mode(file)) for path, file in files.items())
            await put(sandbox.runtime, place, chain.from_iterable(records))
    except OSError as error:
        raise io_error(error, f"put the files of {artifact.entry.name} in the sandbox") from None
    listed = shorten(", ".join(sorted(others)), MAX_NAMES_CHARACTERS)
    return f"\n\n[murmur] The paths in this skill start from {place}, which is read-only and holds: {listed}"


def _other_files(artifact: ResolvedArtifact, sandbox: RecordedSandbox) -> dict[str, File]:
    """The files beside a skill's text, but for those of a local skill that are hidden from the capsule."""
    files = {path: file for path, file in artifact.package.files.items() if path not in (SKILL_FILE, MANIFEST_FILE)}
    if not files or not artifact.entry.source:
        return files
    capsule, layout = sandbox.capsule, sandbox.layout
    folder = skill_file(capsule.path(artifact.entry.source)).parent.resolve()
    private = private_paths(capsule, sandbox.secrets, layout.workdir if layout.has_user_folder else None)
    hidden = {path for path in private if path.is_relative_to(folder)}

    def is_hidden(path: Path) -> bool:
        return any(not hidden.isdisjoint((each, *each.parents)) for each in (path, path.resolve()))

    return {path: file for path, file in files.items() if not is_hidden(folder / path)}


def _write(folder: Path, files: Mapping[str, File]) -> None:
    for name, file in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # on a disk that ignores case, two names may be one file
        path.write_bytes(file.data)
        path.chmod(_mode(file))


def _mode(file: File) -> int:
    return 0o555 if file.executable else 0o444
