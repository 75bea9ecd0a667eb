"""What comes before any route of the sandbox API: who calls, which replica answers, and how much may be sent."""

import asyncio
import re
from collections import Counter

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from murmur.errors import MurError
from murmur.sandbox.remote import wire
from murmur.serve.forwarding import HeldElsewhere
from murmur.serve.refusals import Refusal
from murmur.serve.replica import Replica
from murmur.serve.sandboxes.registry import Registry

STALL_SECONDS = 30  # between two pieces of a body
CALLER_BYTES = 64 << 20  # in all the bodies of one caller's requests that are not yet answered

_SANDBOX = re.compile(rf"{wire.ROOT}/([^/]+)")
_STATUSES = {"E-API-001": 422, "E-CAP-001": 422, "E-API-005": 403, "E-API-006": 404, "E-API-007": 429}
_CODES = {401: "E-API-005", 403: "E-API-005", 429: "E-API-007", 503: "E-API-007"}


def answer(body: wire.Body, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(body.encode(), status, headers, "application/json")


def refusal(error: MurError | Refusal) -> Response:
    """The answer to a request that is not taken. A sandbox's own failure is a conflict with its state."""
    if isinstance(error, MurError):
        return answer(wire.Refused(error=wire.Failure.of(error)), _STATUSES.get(error.code, 409))
    headers = {} if error.retry_after is None else {"Retry-After": str(error.retry_after)}
    headers |= {"WWW-Authenticate": "Bearer"} if error.http_status == 401 else {}
    failure = wire.Failure(code=_CODES.get(error.http_status, "E-API-001"), message=str(error))
    return answer(wire.Refused(error=failure), error.http_status, headers)


class Entrance:
    """ASGI middleware that puts `caller` and `sandbox` in a request's state, or answers for the app.

    No byte of a body is read until its sender is known.
    """

    def __init__(self, app: ASGIApp, registry: Registry, replica: Replica) -> None:
        self._app, self._registry, self._replica = app, registry, replica
        self._held: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            try:
                caller = self._replica.callers.identify(request.headers)
                state: dict[str, object] = {"caller": caller, "registry": self._registry, "replica": self._replica}
                if named := _SANDBOX.match(scope["path"]):
                    if not re.fullmatch(wire.SESSION_ID, named[1]):
                        raise MurError("E-API-006", "there is no such sandbox: that is not a session's id")
                    state["sandbox"] = await self._registry.find(caller, named[1])
            except HeldElsewhere as elsewhere:
                response = await self._replica.forward(request, elsewhere)
            else:
                await self._pass_on(caller.name, {**scope, "state": state}, receive, send)
                return
        except (MurError, Refusal) as error:
            response = refusal(error)
        except ClientDisconnect:
            return
        await response(scope, receive, send)

    async def _pass_on(self, caller: str, scope: Scope, receive: Receive, send: Send) -> None:
        """Reads the body within the limits, and gives it to the app."""
        most = wire.MAX_INPUT_BYTES if scope["path"].endswith("/input") else wire.MAX_JSON_BYTES
        body, size = bytearray(), 0

        async def replay() -> Message:
            return messages.pop() if messages else await receive()

        try:
            while True:
                try:
                    message = await asyncio.wait_for(receive(), STALL_SECONDS)
                except TimeoutError:
                    raise Refusal(408, "the request's body stood still") from None
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                body += (piece := message.get("body", b""))
                size, self._held[caller] = len(body), self._held[caller] + len(piece)
                if size > most:
                    raise Refusal(413, f"the request's body is over {most >> 20} MiB")
                if self._held[caller] > CALLER_BYTES and size > wire.SMALL_BODY_BYTES:
                    raise Refusal(503, "this token has too many large requests under way; send it again shortly", 1)
                if not message.get("more_body"):
                    break
            messages: list[Message] = [{"type": "http.request", "body": bytes(body)}]
            body.clear()
            await self._app(scope, replay, send)
        finally:
            self._held[caller] -= size
