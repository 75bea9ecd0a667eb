"""What a sandbox leaves for a coding agent to run, once that is started on the host."""

import pytest

from tests.support.folders import git

SETTINGS = [".codex/config.toml", ".codex/hooks.json", ".gemini/settings.json", ".cursor/mcp.json", ".aider.conf.yml"]
OTHERS = [".claude/agents/a.md", ".claude/skills/a/SKILL.md", ".codex/rules/a.rules", "opencode.json"]


@pytest.mark.parametrize(
    ("ignored", "paths"),
    [("", SETTINGS + OTHERS), (".codex\n.gemini/\n.cursor\n.aider*\n", SETTINGS)],
    ids=["plain", "ignored"],
)
def test_an_agents_settings_are_pointed_out_and_undone(project, ignored, paths):
    git(project.folder, "init")
    project.write(".gitignore", ignored)
    files = [project.write(path, "mine") for path in paths]
    project.mur("exec", "--workdir", ".", "--", "tee", *paths, input="theirs")
    listed = project.mur("changes").stdout
    assert [path for path in paths if f"{path}: a coding agent runs it" not in listed] == []
    project.mur("undo")
    assert {file.read_text() for file in files} == {"mine"}
