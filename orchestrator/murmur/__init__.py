"""Runs AI agents in locked containers. What this file exports is the public API; the rest may change."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from murmur.engines.contract import ImageInfo
    from murmur.errors import MurError
    from murmur.rig.api import Rig
    from murmur.sandbox.api import AsyncSandbox
    from murmur.sandbox.blocking import Process, Sandbox
    from murmur.sandbox.pool import AsyncSandboxPool, SandboxPool
    from murmur.sandbox.process import AsyncProcess, ExecResult

__all__ = [
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncSandboxPool",
    "ExecResult",
    "ImageInfo",
    "MurError",
    "Process",
    "Rig",
    "Sandbox",
    "SandboxPool",
]

_MODULES = {
    "AsyncProcess": "sandbox.process",
    "AsyncSandbox": "sandbox.api",
    "AsyncSandboxPool": "sandbox.pool",
    "ExecResult": "sandbox.process",
    "ImageInfo": "engines.contract",
    "MurError": "errors",
    "Process": "sandbox.blocking",
    "Rig": "rig.api",
    "Sandbox": "sandbox.blocking",
    "SandboxPool": "sandbox.pool",
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> type:
        """Imports a public name when it is first used. Every command imports this package, and few need them."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
