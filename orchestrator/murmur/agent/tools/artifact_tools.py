"""The tools that a capsule's artifacts give it: skills, native programs, the editor and MCP servers."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import AsyncExitStack
from typing import Any

from murmur.agent.contract import TaskContext
from murmur.agent.tools.contract import ImmediateResult, Invocation, Tool, ToolResult
from murmur.agent.tools.executables import Executable, artifact_program, artifact_variables, unpack
from murmur.agent.tools.mcp import McpServer
from murmur.agent.tools.native import EDITOR, NativeTool, native_schema
from murmur.artifacts.resolve import ResolvedArtifact
from murmur.drivers.messages import ToolSchema, tool_name
from murmur.engines.bootstrap import program_command
from murmur.errors import Notice
from murmur.sandbox.credentials import secret_variables
from murmur.sandbox.environment import command_environment
from murmur.sandbox.recorded import RecordedSandbox
from murmur.text import shorten


class Skill:
    """The tool that gives the model a skill's instructions."""

    def __init__(self, artifact: ResolvedArtifact) -> None:
        self._text = artifact.package.skill_text
        lines = (line.strip("#- ") for line in self._text.splitlines())
        about = artifact.package.manifest.description or next(filter(None, lines), artifact.entry.name)
        description = f"Gives you a skill's instructions. Call it before work that it covers: {shorten(about, 1024)}"
        self.schema = ToolSchema(tool_name(artifact.entry.name), description, {"type": "object", "properties": {}})

    def start(self, arguments: dict[str, Any], context: TaskContext) -> Invocation:
        return ImmediateResult(
            ToolResult(self._text if self._text.strip() else "(This skill is empty.)", is_skill=True)
        )


async def start_tools(
    sandbox: RecordedSandbox, artifacts: Sequence[ResolvedArtifact], names: Collection[str], stack: AsyncExitStack
) -> list[Tool]:
    """Makes the artifacts' tools, and starts their servers in a sandbox that is up.

    `names` are those of all the tools that the manifest declares.
    """
    environment = _environment(sandbox)
    for warning in _withheld_warnings(sandbox, environment):
        sandbox.notify(warning)
    deadline = sandbox.capsule.manifest.capabilities.limits.deadline_seconds
    tools: list[Tool] = []
    taken = set(names)
    for artifact in artifacts:
        variables = environment | artifact_variables(artifact)
        if artifact.entry.runtime == "skill":
            tools.append(Skill(artifact))
        elif artifact.entry.mcp:
            server = McpServer(sandbox, artifact, variables)
            stack.push_async_callback(server.close)
            tools += await server.start(taken)
        elif artifact.entry.name == EDITOR.name:
            program = Executable(sandbox, program_command("programs/editor"), variables, deadline)
            tools.append(NativeTool(EDITOR, program, sandbox.secrets))
        else:
            await unpack(artifact, sandbox)
            program = Executable(sandbox, artifact_program(artifact), variables, deadline)
            tools.append(NativeTool(native_schema(artifact), program, sandbox.secrets))
    return tools


def _environment(sandbox: RecordedSandbox) -> dict[str, str]:
    """The variables that tools get. A command can read them, so what is kept from commands is kept from tools."""
    allowed = {name: os.environ[name] for name in sandbox.capsule.manifest.capabilities.env.allow if name in os.environ}
    environment = command_environment(sandbox.capsule, allowed, sandbox.environment, sandbox.secrets)
    return environment | secret_variables(sandbox.capsule, for_agent=True)


def _withheld_warnings(sandbox: RecordedSandbox, environment: dict[str, str]) -> Iterator[Notice]:
    """A warning for each variable of `capabilities.env.allow` that tools do not get."""
    for index, name in enumerate(sandbox.capsule.manifest.capabilities.env.allow):
        if name in os.environ and name not in environment:
            problem = f"{name} is kept from commands, and tools share their sandbox"
            yield sandbox.capsule.warning(("capabilities", "env", "allow", index), problem)
