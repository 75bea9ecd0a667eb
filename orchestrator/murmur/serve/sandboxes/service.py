"""Serves sandboxes to callers."""

from collections.abc import Sequence

from starlette.routing import BaseRoute

from murmur.manifest.capsule import Capsule
from murmur.serve.replica import Replica


class SandboxService:
    """`templates` are all the served manifests, without the lifecycle defaults of served capsules."""

    def __init__(self, templates: Sequence[Capsule], replica: Replica) -> None:
        self.routes: list[BaseRoute] = []

    async def drain(self, seconds: float) -> None:
        """Gives the sandboxes `seconds` to be closed, then ends the rest. Returns when all are gone."""

    def stop_all(self, cause: str) -> None:
        """Ends every sandbox now, because this replica has lost its lease. New ones may start later."""
