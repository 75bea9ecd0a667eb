"""The paths of a server's port."""

import logging
from collections.abc import Mapping

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from murmur.a2a.errors import Code, RpcError
from murmur.a2a.methods import failure
from murmur.serve.logs import log
from murmur.serve.metrics import Metrics
from murmur.serve.pool import ContextPool
from murmur.text import shorten

CAPSULES_PATH = "/capsules/"


class Routes:
    def __init__(self, capsules: Mapping[str, ASGIApp], pool: ContextPool, metrics: Metrics) -> None:
        self._capsules = capsules
        self._pool = pool
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path: str = scope["path"]
        if scope["method"] in ("GET", "HEAD") and (probe := self._probe(path)):
            await probe(scope, receive, send)
            return

        async def send_noting_refusal(message: Message) -> None:
            if (status := message.get("status", 200)) >= 400:
                self._metrics.refusals.labels(status).inc()
                client = scope["client"] and scope["client"][0]
                log("request refused", logging.WARNING, status=status, path=shorten(path, 200), client=client)
            await send(message)

        name, _, rest = path.removeprefix(CAPSULES_PATH).partition("/")
        try:
            await self._capsules.get(name, _not_found())({**scope, "path": f"/{rest}"}, receive, send_noting_refusal)
        except Exception as error:
            log("an internal error", logging.ERROR, error, capsule=name)
            raise

    def _probe(self, path: str) -> Response | None:
        match path:
            case "/readyz" if self._pool.is_draining:
                return PlainTextResponse("draining\n", 503)
            case "/healthz" | "/readyz":
                return PlainTextResponse("ok\n")
            case "/metrics":
                return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
        return None


def _not_found() -> Response:
    error = RpcError(Code.REQUEST, f"there is no capsule here; one is at {CAPSULES_PATH}NAME/")
    return JSONResponse(failure(None, error), 404)
