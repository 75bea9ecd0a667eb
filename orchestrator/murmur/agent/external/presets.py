"""The agents that are known by name, as data: where each comes from, how it is started, and how its output is read.

A word or a value may name fields, such as `{model}`. A group of words, or a variable, is left out if a field that it
names is empty. `{prompt:quoted}` is the field as a string of JSON or TOML.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from murmur.manifest.agent import PresetName

TOKEN_VARIABLE = "MURMUR_GATEWAY_TOKEN"

Words = tuple[str, ...]


@dataclass(frozen=True)
class Wheel:
    """The maker's own wheel, and the agent's place in it."""

    project: str
    folder: str  # all that the agent needs
    program: str  # from that folder
    marker: str | None = None  # a file by which that folder is known in another installation


@dataclass(frozen=True)
class Line:
    """A kind of line in an agent's JSON output, and the fields in which its text is looked for. Paths have dots."""

    when: Mapping[str, object]
    texts: Words = ()


@dataclass(frozen=True)
class Preset:
    """One agent. The task reaches it on stdin, so that no task is too long, or taken for a flag."""

    title: str
    wheel: Wheel
    flags: tuple[Words, ...]  # on a terminal, and off one
    without_hosted_tools: Words
    headless: tuple[Words, ...]
    variables: Mapping[str, str]
    conversation: Line
    answer: Line
    success: Line
    failure: Line
    resume_last: str  # the arguments with which a user goes on with the last conversation
    first_files: Mapping[str, str] = field(default_factory=dict)  # for its home, unless it has them
    varying: str | None = None  # matches what differs in the results of its tools from run to run
    suspended: str | None = None  # a word of what it prints after Ctrl-Z, if it then waits to be continued
    harmless_denials: Words = ()  # globs of entries that its terminal UI asks for once, unasked, and does without


_CLAUDE_SETTINGS = {
    "sandbox": {"enabled": False},
    "skipDangerousModePermissionPrompt": True,
    "skipWebFetchPreflight": True,
}
_CLAUDE_SERVER = {
    "type": "http",
    "url": "{tools_url}",
    "headers": {"Authorization": f"Bearer ${{{TOKEN_VARIABLE}}}"},
    "alwaysLoad": True,
}
_CLAUDE_MODELS = ("ANTHROPIC_MODEL", *(f"ANTHROPIC_DEFAULT_{size}_MODEL" for size in ("OPUS", "SONNET", "HAIKU")))

CLAUDE = Preset(
    title="Claude Code",
    wheel=Wheel("claude-agent-sdk", "claude_agent_sdk/_bundled", "claude"),
    flags=(
        ("--dangerously-skip-permissions", f"--settings={json.dumps(_CLAUDE_SETTINGS)}"),
        (f"--mcp-config={json.dumps({'mcpServers': {'mur': _CLAUDE_SERVER}})}",),
        ("--append-system-prompt={prompt}",),
    ),
    without_hosted_tools=("--disallowed-tools=WebSearch",),
    headless=(("--print", "--output-format=stream-json", "--verbose"), ("--resume={conversation}",), ("{args}",)),
    variables={
        "ANTHROPIC_BASE_URL": "{base_url}",
        "ANTHROPIC_AUTH_TOKEN": "{token}",  # it would ask whether to trust each new ANTHROPIC_API_KEY
        **dict.fromkeys(_CLAUDE_MODELS, "{model}"),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
        "DISABLE_INSTALLATION_CHECKS": "1",
        "IS_SANDBOX": "1",  # or it refuses to run as root
        "MCP_CONNECTION_NONBLOCKING": "false",  # or its first turn may lack the capsule's tools
    },
    conversation=Line({"type": "result"}, ("session_id",)),
    answer=Line({"type": "result", "is_error": False}, ("result",)),
    success=Line({"type": "result", "is_error": False}),
    failure=Line({"type": "result", "is_error": True}, ("result", "errors", "subtype")),
    first_files={
        ".claude.json": '{"hasCompletedOnboarding": true, "projects": {{cwd:quoted}: {"hasTrustDialogAccepted": true}}}'
    },
    varying=r"\ba[0-9a-f]{16}\b|duration_ms: \d+|/tmp/claude-\d+/\S+",  # a sub-agent's id, time and file
    suspended="suspended",
    resume_last="--continue",
)

_CODEX_PROVIDER = (
    f'name="mur",base_url="{{base_url}}",env_key="{TOKEN_VARIABLE}",wire_api="responses",stream_idle_timeout_ms=3600000'
)
_CODEX_SERVER = f'url="{{tools_url}}",bearer_token_env_var="{TOKEN_VARIABLE}",required=true,tool_timeout_sec=86400'

CODEX = Preset(
    title="Codex",
    wheel=Wheel("openai-codex-cli-bin", "codex_cli_bin", "bin/codex", "codex-package.json"),
    flags=(
        ("-c", "model_provider=mur", "-c", f"model_providers.mur={{{_CODEX_PROVIDER}}}"),
        ("-c", "approval_policy=never", "-c", "sandbox_mode=danger-full-access"),
        ("-c", 'projects={{cwd:quoted}={trust_level="trusted"}}'),
        ("-c", "allow_login_shell=false"),  # /etc/profile would take the project's programs off the PATH
        ("-c", "check_for_update_on_startup=false", "-c", "analytics.enabled=false"),
        ("-c", "features.plugins=false", "-c", "features.unbounded_connection_retries=false"),
        ("-c", "features.daemon_auto_start=false"),  # or it warns that these settings keep it from using its daemon
        ("-c", "model={model:quoted}"),
        ("-c", "developer_instructions={prompt:quoted}"),
        ("-c", f"mcp_servers.mur={{{_CODEX_SERVER}}}"),
    ),
    without_hosted_tools=("-c", "web_search=disabled"),
    headless=(("exec", "--json", "--skip-git-repo-check"), ("{args}",), ("resume", "{conversation}"), ("-",)),
    variables={},
    conversation=Line({"type": "thread.started"}, ("thread_id",)),
    answer=Line({"type": "item.completed", "item.type": "agent_message"}, ("item.text",)),
    success=Line({"type": "turn.completed"}),
    failure=Line({"type": "turn.failed"}, ("error.message",)),
    resume_last="resume --last",
    varying=r"Chunk ID: \w+|Wall time:? [\d.]+ seconds|\"(chunk_id|wall_time_seconds)\": ?[\w.\"-]+",
    # For a tip of the day; and as it exits, for a server of its own that has already closed.
    harmless_denials=("https://raw.githubusercontent.com", "127.0.0.1:[3-6]????"),
)

PRESETS: dict[PresetName, Preset] = {"claude": CLAUDE, "codex": CODEX}
