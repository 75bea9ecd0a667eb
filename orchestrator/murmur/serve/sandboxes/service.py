"""Serves sandboxes to callers. docs/guides/remote-sandboxes.md is its manual."""

from collections.abc import Sequence
from functools import cached_property

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Match, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from murmur.manifest.capsule import Capsule
from murmur.sandbox.remote import wire
from murmur.serve.replica import Replica
from murmur.serve.sandboxes.app import make_app, openapi_document
from murmur.serve.sandboxes.middleware import AdmissionMiddleware
from murmur.serve.sandboxes.registry import SandboxRegistry


class _AllBelowRoot(BaseRoute):
    """Takes every request of the API, with its path as it is. A `Route` or a `Mount` misses one with a line break."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        return Match.FULL if f"{scope['path']}/".startswith(f"{wire.ROOT}/") else Match.NONE, {}

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)


class SandboxService:
    """`templates` are all the served manifests, without the lifecycle defaults of served capsules."""

    def __init__(self, templates: Sequence[Capsule], replica: Replica) -> None:
        self._registry = SandboxRegistry(templates, replica)
        self._app = make_app()
        self.routes: list[BaseRoute] = [
            _AllBelowRoot(AdmissionMiddleware(self._app, self._registry, replica)),
            Route("/openapi.json", self._get_document),
        ]

    async def drain(self, seconds: float) -> None:
        """Gives the sandboxes `seconds` to be closed, then ends the rest. Returns when all are gone."""
        await self._registry.wait(seconds)
        self.stop_all("its server shut down")
        await self._registry.wait(None)

    def stop_all(self, cause: str) -> None:
        """Ends every sandbox now, as when this replica has lost its lease. New ones may start later."""
        self._registry.fail_all(cause)

    @cached_property
    def _document(self) -> str:
        return openapi_document(self._app)

    async def _get_document(self, request: Request) -> Response:
        return Response(self._document, media_type="application/json")
