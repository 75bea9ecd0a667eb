"""Runs AI agents in locked containers. What this file exports is the public API; the rest may change."""

__all__: list[str] = []
