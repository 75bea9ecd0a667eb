"""The tools that a capsule's artifacts give it: skills, native programs, the editor and MCP servers."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import AsyncExitStack
from typing import Any

from murmur.artifacts.resolve import Resolved
from murmur.drivers.messages import ToolSchema, tool_name
from murmur.engines.bootstrap import program_command
from murmur.errors import Notice
from murmur.session.credentials import secret_variables
from murmur.session.environment import command_environment
from murmur.session.session import Session
from murmur.session.tools.contract import Invocation, Settled, Tool, ToolResult
from murmur.session.tools.executables import Executable, artifact_program, artifact_variables, unpack
from murmur.session.tools.mcp import McpServer
from murmur.session.tools.native import EDITOR, NativeTool, native_schema
from murmur.text import shorten


class Skill:
    def __init__(self, artifact: Resolved) -> None:
        self._text = artifact.package.skill_text
        lines = (line.strip("#- ") for line in self._text.splitlines())
        about = artifact.package.manifest.description or next(filter(None, lines), artifact.entry.name)
        description = f"Gives you a skill's instructions. Call it before work that it covers: {shorten(about, 1024)}"
        self.schema = ToolSchema(tool_name(artifact.entry.name), description, {"type": "object", "properties": {}})

    def start(self, arguments: dict[str, Any]) -> Invocation:
        return Settled(ToolResult(self._text if self._text.strip() else "(This skill is empty.)", is_skill=True))


async def equip(
    session: Session, artifacts: Sequence[Resolved], names: Collection[str], held: AsyncExitStack
) -> list[Tool]:
    """The sandbox must be up. `names` are those of all the tools that the manifest declares."""
    environment = _environment(session)
    for warning in _withheld(session, environment):
        session.notify(warning)
    deadline = session.capsule.manifest.capabilities.limits.deadline_seconds
    tools: list[Tool] = []
    taken = set(names)
    for artifact in artifacts:
        variables = environment | artifact_variables(artifact)
        if artifact.entry.runtime == "skill":
            tools.append(Skill(artifact))
        elif artifact.entry.mcp:
            server = McpServer(session, artifact, variables)
            held.push_async_callback(server.close)
            tools += await server.start(taken)
        elif artifact.entry.name == EDITOR.name:
            program = Executable(session.sandbox, program_command("programs/editor"), variables, deadline)
            tools.append(NativeTool(EDITOR, program, session.secrets))
        else:
            await unpack(artifact, session.sandbox, environment)
            program = Executable(session.sandbox, artifact_program(artifact), variables, deadline)
            tools.append(NativeTool(native_schema(artifact), program, session.secrets))
    return tools


def _environment(session: Session) -> dict[str, str]:
    """A command can read a tool's variables, so what is kept from commands is kept from tools."""
    allowed = {name: os.environ[name] for name in session.capsule.manifest.capabilities.env.allow if name in os.environ}
    environment = command_environment(session.capsule, allowed, session.environment, session.secrets)
    return environment | secret_variables(session.capsule, for_agent=True)


def _withheld(session: Session, environment: dict[str, str]) -> Iterator[Notice]:
    for index, name in enumerate(session.capsule.manifest.capabilities.env.allow):
        if name in os.environ and name not in environment:
            problem = f"{name} is kept from commands, and tools share their sandbox"
            yield session.capsule.warning(("capabilities", "env", "allow", index), problem)
