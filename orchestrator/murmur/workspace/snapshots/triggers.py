"""Files that a tool runs, or takes commands from, without being asked to. A change to one outlives the sandbox."""

import json
import re
from collections.abc import Callable

from murmur.workspace.snapshots.snapshot import Change, FileEntry

# Often ignored, and kept all the same. From the top of the workdir.
ALWAYS_KEPT = frozenset(
    {".envrc", ".vscode/", ".vscode/tasks.json", ".vscode/settings.json", ".vscode/launch.json"}
    | {".claude/", ".claude/settings.json", ".claude/settings.local.json", ".mcp.json", "mise.local.toml"}
    | {".codex/", ".codex/config.toml", ".codex/hooks.json", ".gemini/", ".gemini/settings.json"}
    | {".cursor/", ".cursor/mcp.json", ".cursor/hooks.json", ".aider.conf.yml"}
)

_NAMES = {
    "a git repository, whose config and hooks git obeys": r"\.git",
    "git takes filters or submodules from it": r"\.gitattributes|\.gitmodules|\.lfsconfig",
    "a git hook": r"\.husky|\.?githooks|\.git-hooks|\.hooks|\.pre-commit-config\.ya?ml|\.?lefthook(-local)?\.\w+"
    r"|\.lintstagedrc[^/]*|(pre|post)-(commit|push|merge|checkout|rebase|rewrite)|(prepare-)?commit-msg",
    "CI runs it": r"\.(github|gitea|forgejo)/(workflows|actions)|\.gitlab-ci\.yml|\.circleci|\.buildkite|Jenkinsfile"
    r"|\.travis\.yml|\.drone\.yml|\.woodpecker(\.ya?ml)?|(azure|bitbucket)-pipelines\.yml|\.readthedocs\.ya?ml",
    "an editor runs it": r"\.vscode/(tasks|settings|launch|mcp)\.json|[^/]*\.code-workspace|\.zed|\.run"
    r"|\.idea/(runConfigurations|(workspace|watcherTasks)\.xml)|\.dir-locals\.el|\.exrc|\.nvim\.lua",
    "a development container runs it": r"\.devcontainer(\.json)?|\.gitpod\.yml",
    "a shell loads it on entering the folder": r"\.envrc|\.?mise(\.local)?\.toml",
    "a coding agent runs it": r"\.claude/(settings(\.local)?\.json|hooks|agents|commands|skills)|\.mcp\.json"
    r"|\.codex/(config\.toml|hooks(\.json)?|rules)|\.cursor/(mcp|hooks)\.json|\.gemini/(settings\.json|commands)"
    r"|\.aider\.conf\.yml|opencode\.jsonc?|\.opencode",
    "a package manager or a build runs it": r"setup\.py|\.npmrc|\.yarnrc(\.yml)?|\.yarn/(plugins|releases)"
    r"|\.pnpmfile\.cjs|build\.rs|\.cargo/config(\.toml)?|gradlew|mvnw",
    "it stands for a folder that tools take commands from": r"\.(github|gitea|forgejo|vscode|idea"
    r"|claude|codex|cursor|gemini|cargo)$",
    "Python loads it": r"conftest\.py|(site|user)customize\.py|[^/]*\.pth",
    "mur takes a capsule's grants, or commands, from it": r"murmur\.yaml|rig\.yaml",
}
_PATTERNS = {why: re.compile(f"(?:^|/)(?:{names})(?:/|$)", re.IGNORECASE) for why, names in _NAMES.items()}


def execution_risk(change: Change, read: Callable[[FileEntry | None], bytes]) -> str | None:
    """Says why a changed path could run code on the host, or returns None if it is not known to."""
    if change.path.rpartition("/")[2] == "package.json" and change.new:
        differ = _scripts(read(change.old)) != _scripts(read(change.new))
        if differ or not change.is_kept:
            return "its scripts changed, and a package manager runs them"
    return next((why for why, pattern in _PATTERNS.items() if pattern.search(change.path)), None)


def _scripts(package: bytes) -> object:
    try:
        return json.loads(package or b"{}").get("scripts")
    except (ValueError, AttributeError, RecursionError):
        return package
