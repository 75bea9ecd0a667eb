"""A capsule's artifacts, sorted by what a session does with them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from murmur.agent.tools.contract import SEND_MESSAGE
from murmur.agent.tools.questions import REQUEST_INPUT
from murmur.drivers.messages import tool_name
from murmur.errors import Notify
from murmur.manifest.capsule import Capsule
from murmur.manifest.support import DRIVERS
from murmur.threads import in_thread

if TYPE_CHECKING:
    from murmur.artifacts.resolve import ResolvedArtifact


class ResolvedArtifacts(NamedTuple):
    """A capsule's artifacts with their packages, and which of them are tools and hooks."""

    artifacts: Sequence["ResolvedArtifact"] = ()
    tools: Sequence["ResolvedArtifact"] = ()  # skills and MCP servers too
    hooks: Sequence["ResolvedArtifact"] = ()
    prompt_skill: "ResolvedArtifact | None" = None  # the skill that is the system prompt

    @property
    def has_memory_hook(self) -> bool:
        """Whether a hook seeds tasks from stored conversations."""
        seeding = (each for each in self.hooks if each.package.manifest.commit_policy == "seed-context")
        return any(each.entry.reads("conversation") for each in seeding)


async def load_artifacts(capsule: Capsule, notify: Notify) -> ResolvedArtifacts:
    """Resolves a capsule's artifacts. Raises MurError if one cannot be used, or two tools have one name."""
    manifest = capsule.manifest
    if all(entry.name in DRIVERS for entry in manifest.artifacts):
        return ResolvedArtifacts()

    from murmur.artifacts.resolve import resolve_artifacts

    artifacts = await in_thread(lambda: resolve_artifacts(capsule, notify))
    prompt = manifest.inference and manifest.inference.system_prompt_artifact
    tools = [each for each in artifacts if each.package.manifest.runtime in ("tool", "skill")]
    hooks = [each for each in artifacts if each.package.manifest.runtime == "hook"]
    prompt_skill = next((each for each in tools if each.entry.name == prompt and each.entry.runtime == "skill"), None)
    callable_tools = [each for each in tools if each.entry.name not in (REQUEST_INPUT, prompt)]
    resolved = ResolvedArtifacts(artifacts, callable_tools, hooks, prompt_skill)
    _check_names(capsule, resolved)
    return resolved


def _check_names(capsule: Capsule, resolved: ResolvedArtifacts) -> None:
    grants = capsule.manifest.capabilities
    taken = {*map(tool_name, grants.shell.allow if grants.shell else ())}
    taken |= {SEND_MESSAGE} if grants.network.peers else set()
    for artifact in resolved.tools:
        name = tool_name(artifact.entry.name)
        if name in taken and not artifact.entry.mcp:
            raise capsule.error("E-MAN-003", (*artifact.key, "name"), f"another tool is named {name}", "rename one")
        taken.add(name)
