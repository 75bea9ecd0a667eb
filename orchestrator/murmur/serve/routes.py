"""The routes of `mur serve`."""

import logging
from collections.abc import Mapping, Sequence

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
from murmur.serve.replica import Replica
from murmur.text import shorten

CAPSULES_PATH = "/capsules/"


def make_app(capsules: Mapping[str, ASGIApp], others: Sequence[BaseRoute], replica: Replica) -> ASGIApp:
    """Returns the server's ASGI app: the probes, the metrics, each of `capsules` under its name, and other routes."""
    metrics = replica.metrics

    async def get_health(request: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def get_readiness(request: Request) -> Response:
        if replica.is_ready:
            return PlainTextResponse("ok\n")
        return PlainTextResponse("draining\n" if replica.pool.is_draining else "the database is away\n", 503)

    async def get_metrics(request: Request) -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    routes: list[BaseRoute] = [
        Route("/healthz", get_health),
        Route("/readyz", get_readiness),
        Route("/metrics", get_metrics),
        *others,
    ]
    for name, app in capsules.items():
        routes += [Route(CAPSULES_PATH + name, app), Route(CAPSULES_PATH + name + "/{rest:path}", app)]
        if len(capsules) == 1:  # a client that is given only a host looks here
            routes.append(Route(CARD_PATH, app))
    error = RpcError(Code.REQUEST, f"there is no capsule here; one is at {CAPSULES_PATH}NAME/")
    not_found = JSONResponse(error_response(None, error), 404)
    # The mount takes a wrong method too, which the router would answer with a 405 that is neither JSON nor logged.
    return _ErrorLogger(Router([*routes, Mount("", not_found)], redirect_slashes=False, default=not_found), metrics)


class _ErrorLogger:
    """ASGI middleware that logs and counts the requests that an app refuses, and logs its exceptions."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_and_log(message: Message) -> None:
            if (status := message.get("status", 200)) >= 400 and scope["path"] != "/readyz":
                self._metrics.refusals.labels(status).inc()
                client = scope["client"] and scope["client"][0]
                log("request refused", logging.WARNING, status=status, path=shorten(scope["path"], 200), client=client)
            await send(message)

        try:
            await self._app(scope, receive, send_and_log)
        except Exception as error:
            log("an internal error", logging.ERROR, error, path=shorten(scope["path"], 200))
            raise
