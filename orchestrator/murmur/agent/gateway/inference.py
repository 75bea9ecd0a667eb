"""Serves one request to a model: checks it, gets the reply from the provider or a source, and records the turn."""

import json
import time
from contextlib import aclosing, suppress
from dataclasses import dataclass
from http import HTTPStatus

import httpx
from aiohttp import web

from murmur.agent.gateway.checks import parse_body, remove_hosted
from murmur.agent.gateway.formats.chat import ChatFormat, asking_for_usage, lacks_usage
from murmur.agent.gateway.formats.contract import ModelRequest, WireFormat
from murmur.agent.gateway.forwarding import ProviderClient, ProviderResponse
from murmur.agent.gateway.refusals import RefusedError
from murmur.agent.gateway.sources import ReplySource
from murmur.agent.gateway.task_traffic import TaskTraffic
from murmur.agent.transcript import BYTES_PER_TOKEN
from murmur.drivers.api import Json, StreamError
from murmur.drivers.error_responses import parse_error_response
from murmur.drivers.messages import DriverError, Message, Reply
from murmur.drivers.transport import describe_failure
from murmur.tasks.outcome import Outcome
from murmur.text import compact_json

_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_BROKEN_OFF = (httpx.RequestError, TimeoutError, StreamError)


@dataclass(frozen=True)
class ModelAccess:
    """What all of a session's requests for one family of APIs have in common."""

    client: ProviderClient | None  # None if the source is offline
    source: ReplySource
    model: str | None  # the manifest's
    allows_hosted: bool


class Exchange:
    """One request of the agent's, and its response. Each method raises RefusedError for a request that goes nowhere."""

    def __init__(self, access: ModelAccess, traffic: TaskTraffic, request: web.BaseRequest, route: str) -> None:
        self._access = access
        self._traffic = traffic
        self._request = request
        self._route = route  # below the API's base URL

    async def list_models(self) -> web.StreamResponse:
        if self._access.client:
            return await self._pass_on(None, None)
        models = [{"id": name, "object": "model", "type": "model"} for name in filter(None, [self._access.model])]
        return web.json_response({"object": "list", "data": models, "has_more": False})

    async def count_tokens(self, data: bytes) -> web.StreamResponse:
        _, data = self._checked(data)
        if self._access.client:
            return await self._pass_on(data, None)
        return web.json_response({"input_tokens": len(data) // BYTES_PER_TOKEN})

    async def infer(self, wire: WireFormat, data: bytes) -> web.StreamResponse:
        body, data = self._checked(data)
        asked = self._traffic.reader.read(wire, body)
        async with self._traffic.turn(asked):
            if not self._access.client:
                return await self._play(wire, asked, body)
            turn = _Turn(wire, asked, self._traffic, self._access.source)
            if isinstance(wire, ChatFormat) and lacks_usage(body):  # or an agent could spend past its budget
                data, turn.hides_usage = compact_json(asking_for_usage(body)), True
            try:
                return await self._pass_on(data, turn)
            finally:
                turn.finish()

    def _checked(self, data: bytes) -> tuple[Json, bytes]:
        """The request's body, parsed and as it is to be sent. Those are its own bytes, if nothing is taken out."""
        body = parse_body(data)
        removed = [] if self._access.allows_hosted else remove_hosted(body, self._access.model)
        for name in dict.fromkeys(removed):
            self._traffic.note("removed", self._route, name)
        return body, compact_json(body) if removed else data

    async def _play(self, wire: WireFormat, asked: ModelRequest, body: Json) -> web.StreamResponse:
        started = time.monotonic()
        try:
            reply = await self._access.source.play(asked)
        except DriverError as error:
            if asked.prefix.tools:  # an agent does without a title, but not without its next step
                self._traffic.stop(Outcome("failed", error=error))
            raise RefusedError(error.message) from None
        self._traffic.record_turn(asked, reply, time.monotonic() - started)
        if body.get("stream"):
            return web.Response(body=b"".join(wire.stream(reply, body)), content_type="text/event-stream")
        return web.Response(body=compact_json(wire.whole(reply, body)), content_type="application/json")

    async def _pass_on(self, data: bytes | None, turn: "_Turn | None") -> web.StreamResponse:
        client, request = self._access.client, self._request
        assert client
        streamed = None
        try:
            async with client.send(self._route, request.query, request.headers, data) as response:
                if not response.is_stream:
                    return await self._return_whole(response, turn)
                streamed = web.StreamResponse(status=response.status, headers=response.headers)
                await streamed.prepare(request)
                await self._return_events(response, streamed, turn)
                return streamed
        except _BROKEN_OFF as error:
            reason = f"no whole reply came from {client.server}: {describe_failure(error)}"
            if turn:
                turn.was_refused = not streamed
            self._fail(turn, reason, None if streamed else HTTPStatus.BAD_GATEWAY)
        if not streamed:
            return web.json_response(RefusedError(reason, HTTPStatus.BAD_GATEWAY).body, status=HTTPStatus.BAD_GATEWAY)
        raise ConnectionResetError  # as the provider did, so that the agent does not take the reply for whole

    async def _return_whole(self, response: ProviderResponse, turn: "_Turn | None") -> web.Response:
        data = await response.read()
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            if turn:
                turn.was_refused = True
            said = parse_error_response(response.status, {}, data.decode(errors="replace")).message
            self._fail(turn, f"the provider answered {response.status}: {said}", response.status)
        elif turn and (failure := turn.take(data, is_whole=True)):
            self._fail(turn, failure, response.status)
        return web.Response(status=response.status, headers=response.headers, body=data)

    async def _return_events(
        self, response: ProviderResponse, streamed: web.StreamResponse, turn: "_Turn | None"
    ) -> None:
        async with aclosing(response.events()) as events:
            async for event, data in events:
                # A turn is recorded before the agent hears of its end, so its calls are known when results come.
                if turn and data and (failure := turn.take(data, is_whole=False)):
                    self._fail(turn, failure, response.status)
                if not (turn and turn.hides_usage and _is_usage_alone(data)):
                    await streamed.write(event)

    def _fail(self, turn: "_Turn | None", reason: str, status: int | None) -> None:
        self._traffic.note("failed", self._route, reason, status)
        if turn:
            self._traffic.last_failure = reason
            self._traffic.is_key_refused = status == HTTPStatus.UNAUTHORIZED


class _Turn:
    """Reads a copy of the provider's reply, and records it: whole, or as far as it came."""

    def __init__(self, wire: WireFormat, asked: ModelRequest, traffic: TaskTraffic, source: ReplySource) -> None:
        self.hides_usage = False  # the count of tokens was asked for by the gateway, and not by the agent
        self.was_refused = False  # so it has cost nothing
        self._wire, self._asked, self._traffic, self._source = wire, asked, traffic, source
        self._assembler = wire.api.assembler()
        self._started = time.monotonic()
        self._is_recorded = False

    def take(self, data: str | bytes, *, is_whole: bool) -> str | None:
        """Takes one event's data, or a whole response. Returns why the reply has failed, if this shows that it has."""
        try:
            reply = self._assembler.whole(json.loads(data)) if is_whole else self._assembler.feed(str(data))
        except StreamError as error:
            return f"the reply failed: {error}"
        except _UNREADABLE:
            return None  # an event that is new to us, which the agent may know
        if reply and not self._is_recorded:
            self._source.keep(self._asked, self._record(reply, interrupted=False))
        return None

    def finish(self) -> None:
        """Records a reply that did not end. It is paid for, so leaving early must not spare an agent's budget."""
        if self._is_recorded or self.was_refused:
            return
        reply = Reply(Message("assistant", ()), "end_turn")
        with suppress(*_UNREADABLE):
            reply = self._assembler.so_far()
        self._record(reply, interrupted=True)

    def _record(self, reply: Reply, *, interrupted: bool) -> Reply:
        self._is_recorded = True
        seconds = time.monotonic() - self._started
        return self._traffic.record_turn(self._asked, self._wire.with_calls(reply), seconds, interrupted=interrupted)


def _is_usage_alone(data: str) -> bool:
    with suppress(ValueError, RecursionError):
        match json.loads(data):
            case {"usage": dict(), "choices": []}:
                return True
    return False
