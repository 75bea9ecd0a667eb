"""What comes before any route of the sandbox API: who calls, which replica answers, and how much may be sent."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from murmur.errors import MurError
from murmur.sandbox.remote import wire
from murmur.serve.forwarding import HeldElsewhere
from murmur.serve.refusals import Refusal
from murmur.serve.replica import Replica
from murmur.serve.sandboxes.registry import SandboxRegistry
from murmur.serve.sandboxes.responses import refusal

STALL_SECONDS = 30  # between two pieces of a body
MAX_BODY_BYTES = 4 << 20  # of a request that neither starts a call nor feeds one
HELD_BYTES = 48 << 20  # in the bodies that are under way, both ways, for one sandbox
SMALL_BYTES = 512 << 10  # a body that passes however many others are under way, such as a call's state

_SANDBOX = re.compile(rf"{wire.ROOT}/([^/]+)")


class AdmissionMiddleware:
    """ASGI middleware that puts `caller` and `sandbox` in a request's state, or answers for the app.

    No byte of a body is read until its sender is known.
    """

    def __init__(self, app: ASGIApp, registry: SandboxRegistry, replica: Replica) -> None:
        self._app, self._registry, self._replica = app, registry, replica
        self._held: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        response: Response
        try:
            try:
                caller = self._replica.callers.identify(request.headers)
                state: dict[str, object] = {"caller": caller, "registry": self._registry}
                if named := _SANDBOX.match(scope["path"]):
                    if not re.fullmatch(wire.SESSION_ID, named[1]):
                        raise MurError("E-API-006", "there is no such sandbox: that is not a session's id")
                    state["sandbox"] = await self._registry.find(caller, named[1])
            except HeldElsewhere as elsewhere:
                response = await elsewhere.forward(request)
            else:
                await self._pass_on(
                    named[1] if named else f"of {caller.name}", {**scope, "state": state}, receive, send
                )
                return
        except (MurError, Refusal) as error:
            response = refusal(error)
        except ClientDisconnect:
            return
        await response(scope, receive, send)

    async def _pass_on(self, account: str, scope: Scope, receive: Receive, send: Send) -> None:
        """Gives a request to the app, and counts both bodies against an account until they have been dealt with."""
        held = 0
        no_room: Refusal | None = None

        def hold(size: int, whole: int) -> None:
            nonlocal held
            if whole > SMALL_BYTES and self._held[account] + size > HELD_BYTES:
                raise Refusal(503, "too many large requests are under way; send it again shortly", 1)
            held, self._held[account] = held + size, self._held[account] + size

        async def replay() -> Message:
            return messages.pop() if messages else await receive()

        async def send_counted(message: Message) -> None:
            nonlocal no_room
            if message["type"] == "http.response.start":
                size = int(dict(message["headers"]).get(b"content-length", 0))
                try:
                    hold(size, size)
                except Refusal as error:  # any request may be sent again, so its answer can be dropped
                    no_room = error
            if not no_room:
                await send(message)

        try:
            messages: list[Message] = [{"type": "http.request", "body": await _read_body(scope, receive, hold)}]
            await self._app(scope, replay, send_counted)
            if no_room:
                raise no_room
        finally:
            self._held[account] -= held
            if not self._held[account]:
                del self._held[account]


async def _read_body(scope: Scope, receive: Receive, hold: Callable[[int, int], None]) -> bytes:
    """Raises Refusal or ClientDisconnect. `hold` is given the size of each piece, and of the body so far."""
    limits = {"input": wire.MAX_INPUT_BYTES, "calls": wire.MAX_JSON_BYTES}
    body, most = bytearray(), limits.get(scope["path"].rpartition("/")[2], MAX_BODY_BYTES)
    while True:
        try:
            async with asyncio.timeout(STALL_SECONDS):
                message = await receive()
        except TimeoutError:
            raise Refusal(408, "the request's body stood still") from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body += (piece := message.get("body", b""))
        if len(body) > most:
            raise Refusal(413, f"the request's body is over {most >> 20} MiB")
        hold(len(piece), len(body))
        if not message.get("more_body"):
            return bytes(body)
