"""The routes of `mur serve`."""

import logging
from collections.abc import Mapping

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from murmur.a2a.card import CARD_PATH
from murmur.a2a.errors import Code, RpcError
from murmur.a2a.methods import error_response
from murmur.serve.logs import log
from murmur.serve.metrics import Metrics
from murmur.serve.pool import ContextPool
from murmur.text import shorten

CAPSULES_PATH = "/capsules/"


def make_router(capsules: Mapping[str, ASGIApp], pool: ContextPool, metrics: Metrics) -> Router:
    """Returns the server's ASGI app: the probes, the metrics, and each of `capsules` under its name."""

    async def get_health(request: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def get_readiness(request: Request) -> Response:
        return PlainTextResponse("draining\n", 503) if pool.is_draining else PlainTextResponse("ok\n")

    async def get_metrics(request: Request) -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    routes: list[BaseRoute] = [
        Route("/healthz", get_health),
        Route("/readyz", get_readiness),
        Route("/metrics", get_metrics),
    ]
    for name, app in capsules.items():
        logged = _ErrorLogger(app, metrics, name)
        routes += [Route(CAPSULES_PATH + name, logged), Route(CAPSULES_PATH + name + "/{rest:path}", logged)]
        if len(capsules) == 1:  # a client that is given only a host looks here
            routes.append(Route(CARD_PATH, logged))
    error = RpcError(Code.REQUEST, f"there is no capsule here; one is at {CAPSULES_PATH}NAME/")
    not_found = _ErrorLogger(JSONResponse(error_response(None, error), 404), metrics)
    # The mount takes a wrong method too, which the router would answer with a 405 that is neither JSON nor logged.
    return Router([*routes, Mount("", not_found)], redirect_slashes=False, default=not_found)


class _ErrorLogger:
    """ASGI middleware that logs and counts the requests that an app refuses, and logs its exceptions."""

    def __init__(self, app: ASGIApp, metrics: Metrics, capsule: str | None = None) -> None:
        self._app = app
        self._metrics = metrics
        self._capsule = capsule

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_and_log(message: Message) -> None:
            if (status := message.get("status", 200)) >= 400:
                self._metrics.refusals.labels(status).inc()
                client = scope["client"] and scope["client"][0]
                log("request refused", logging.WARNING, status=status, path=shorten(scope["path"], 200), client=client)
            await send(message)

        try:
            await self._app(scope, receive, send_and_log)
        except Exception as error:
            log("an internal error", logging.ERROR, error, capsule=self._capsule)
            raise
