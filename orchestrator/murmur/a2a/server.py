"""The HTTP server behind a session's A2A port."""

import asyncio
import contextlib
import socket
from collections.abc import Iterator

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from murmur.a2a.card import CARD_PATH, Card


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the session's


class Server:
    def __init__(self, listening: socket.socket, card: Card) -> None:
        async def show_card(_: Request) -> JSONResponse:
            return JSONResponse(card.to_json())

        app = Starlette(routes=[Route(CARD_PATH, show_card)])
        config = uvicorn.Config(app, http="h11", ws="none", lifespan="off", log_config=None, log_level="critical")
        self._uvicorn = _Uvicorn(config)
        self._serving = asyncio.create_task(self._uvicorn.serve([listening]))

    async def stop(self) -> None:
        self._uvicorn.should_exit = self._uvicorn.force_exit = True
        await self._serving
