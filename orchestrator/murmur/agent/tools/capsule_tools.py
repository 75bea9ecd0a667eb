"""The tools that a capsule gives to any agent, ours or an external one."""

from collections.abc import Collection, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from murmur.a2a.peers import declared_peers
from murmur.agent.tools.contract import SEND_MESSAGE, Tool
from murmur.agent.tools.delegation import Delegation
from murmur.agent.tools.questions import REQUEST_INPUT, RequestInput
from murmur.drivers.messages import tool_name
from murmur.manifest.capsule import Capsule
from murmur.sandbox.recorded import RecordedSandbox

if TYPE_CHECKING:
    from murmur.artifacts.resolve import ResolvedArtifact


class CapsuleTools:
    """The tools for a capsule's peers, for a question to the caller, and of its `artifacts`.

    The constructor needs no sandbox, and raises MurError for a peer that cannot be used.
    """

    def __init__(self, capsule: Capsule, artifacts: Sequence["ResolvedArtifact"]) -> None:
        self._artifacts = artifacts
        self._peers = declared_peers(capsule)
        self._may_ask = bool(capsule.manifest.find_artifact(REQUEST_INPUT))
        # An MCP server's name stands for its tools, which are not known until it runs.
        self.names = {tool_name(each.entry.name) for each in artifacts}
        self.names |= {name for name, has_it in ((SEND_MESSAGE, self._peers), (REQUEST_INPUT, self._may_ask)) if has_it}

    async def start(self, sandbox: RecordedSandbox, taken: Collection[str], stack: AsyncExitStack) -> list[Tool]:
        """Makes the tools in a sandbox that is up. `taken` are the names of all that the agent has."""
        self._delegation = Delegation(sandbox, self._peers)
        tools: list[Tool] = [self._delegation] if self._peers else []
        if self._may_ask:
            tools.append(RequestInput(sandbox))
        if self._artifacts:
            from murmur.agent.tools.artifact_tools import start_tools  # most capsules have none

            tools += await start_tools(sandbox, self._artifacts, taken, stack)
        return tools

    async def end_task(self) -> None:
        await self._delegation.end_task()
