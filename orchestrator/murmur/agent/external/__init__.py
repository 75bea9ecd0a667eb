"""Agents that are programs of their own, such as Claude Code and Codex, run in the sandbox."""
