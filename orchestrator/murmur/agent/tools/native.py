"""Tools that are programs in the session's sandbox: a user's own, and the editor."""

from typing import Any

from murmur.agent.contract import TaskContext
from murmur.agent.tools.contract import RESULT_CHARACTERS, HostCall, Invocation, ToolResult
from murmur.agent.tools.executables import MAX_OUTPUT_BYTES, Executable, ProgramResult
from murmur.artifacts.resolve import ResolvedArtifact
from murmur.drivers.messages import ToolSchema, tool_name
from murmur.secrets import Secrets
from murmur.text import compact_json, cut_middle, parse_json

EDITOR = ToolSchema(
    "murmur-tool-editor",
    "Reads, writes, edits and searches text files. Paths are from the working folder.",
    {
        "type": "object",
        "properties": {
            "operation": {"type": "string", "enum": ["read_file", "write_file", "replace_in_file", "find_in_files"]},
            "path": {"type": "string", "description": "The file. For all but find_in_files."},
            "start_line": {"type": "integer", "description": "For read_file: where to begin. By default 1."},
            "content": {"type": "string", "description": "For write_file: the whole new text."},
            "old_string": {"type": "string", "description": "For replace_in_file: text that occurs exactly once."},
            "new_string": {"type": "string", "description": "For replace_in_file: what takes its place."},
            "pattern": {"type": "string", "description": "For find_in_files: a Python regular expression."},
            "dir": {"type": "string", "description": "For find_in_files: the folder. By default the working one."},
        },
        "required": ["operation"],
    },
)


def native_schema(artifact: ResolvedArtifact) -> ToolSchema:
    manifest = artifact.package.manifest
    parameters = {"type": "object", "properties": {}} | (manifest.input_schema or {})
    return ToolSchema(tool_name(manifest.name), manifest.description or f"Runs {manifest.name}.", parameters)


class NativeTool:
    """A tool that runs a program for each call, with the arguments as JSON on its stdin."""

    def __init__(self, schema: ToolSchema, program: Executable, secrets: Secrets) -> None:
        self._secrets = secrets
        self.schema = schema
        self._program = program

    def start(self, arguments: dict[str, Any], context: TaskContext) -> Invocation:
        return HostCall(lambda: self._run(arguments))

    async def _run(self, arguments: dict[str, Any]) -> ToolResult:
        request = compact_json({"data": compact_json(arguments).decode(), "log_path": None})
        finished = await self._program.run(request + b"\n")
        if finished.timed_out:
            return ToolResult(f"The tool was stopped at its deadline of {self._program.deadline} s.", is_error=True)
        if finished.overflowed:
            return ToolResult(f"The tool was stopped: it wrote over {MAX_OUTPUT_BYTES >> 20} MiB.", is_error=True)
        text, failed = _parse_result(finished)
        if finished.code:
            stderr_text = (
                self._secrets.mask_around_cut("", finished.stderr)[1] if finished.stderr_is_cut else finished.stderr
            )
            text += f"\n[murmur] The tool ended with exit code {finished.code}.\n{stderr_text}"
        if failed:
            text += "".join(f"\n[murmur] {note}" for note in finished.notes)
        text = self._secrets.mask(text)  # first, or the cut could leave half of a secret
        return ToolResult(cut_middle(text, RESULT_CHARACTERS) if text.strip() else "(no output)", failed)


def _parse_result(finished: ProgramResult) -> tuple[str, bool]:
    """The text of a tool's result, and whether it failed: from its JSON report, or else its plain output."""
    try:
        report = parse_json(finished.stdout)
    except ValueError:
        report = None
    if not isinstance(report, dict) or report.get("status") not in ("passed", "failed", "error"):
        return finished.stdout.decode(errors="replace").replace("\0", "\ufffd"), finished.code != 0
    value = report.get("summary") or "" if report.get("data") in (None, "") else report["data"]
    text = value if isinstance(value, str) else compact_json(value).decode()
    return text, report["status"] != "passed" or finished.code != 0
