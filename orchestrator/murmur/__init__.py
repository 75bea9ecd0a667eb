"""Runs AI agents in locked containers. What this file exports is the public API; the rest may change."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from murmur.rig.api import Rig

__all__ = ["Rig"]


def __getattr__(name: str) -> "type[Rig]":
    """Every command imports this package, and few need what a rig loads."""
    if name != "Rig":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from murmur.rig.api import Rig

    return Rig
