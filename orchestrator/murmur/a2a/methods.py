"""A2A's JSON-RPC methods: parses a request, and runs it on a `TaskService`."""

import re
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing

from pydantic_core import from_json

from murmur.a2a import params
from murmur.a2a.dialects import V0_3, V1_0, Dialect, Json, Operation, bare_events
from murmur.a2a.errors import REASONS, Code, RpcError
from murmur.a2a.files import text_and_files
from murmur.a2a.params import read_params
from murmur.a2a.service import TaskService
from murmur.errors import MurError
from murmur.tasks.store import Query
from murmur.tasks.task import CHAIN_HEADER, Envelope, IncomingMessage, TaskStatus
from murmur.text import shorten
from murmur.trace.traceparent import Traceparent

Events = AsyncGenerator[tuple[str | None, Json]]  # each with its SSE name, if it has one

WATCH = "stream/watch"  # Murmur's
_OPERATIONS: dict[str, tuple[Dialect, Operation]] = {
    **{method: (dialect, operation) for dialect in (V0_3, V1_0) for operation, method in dialect.methods.items()},
    WATCH: (V0_3, "subscribe"),
}


def error_response(request_id: object, error: RpcError) -> Json:
    """Returns the JSON-RPC response for an error."""
    detail: Json = {"code": error.code, "message": str(error)}
    if reason := REASONS.get(error.code):
        kind = "type.googleapis.com/google.rpc.ErrorInfo"
        detail["data"] = [{"@type": kind, "reason": reason, "domain": "a2a-protocol.org"}]
    return {"jsonrpc": "2.0", "id": request_id, "error": detail}


class RpcCall:
    """Handles one JSON-RPC request from an authenticated caller."""

    def __init__(
        self, service: TaskService, caller: str, headers: Mapping[str, str], *, takes_files: bool = False
    ) -> None:
        self._takes_files = takes_files
        self._service = service
        self._caller = caller
        self._headers = headers
        self._id: object = None
        self._dialect = V0_3
        self._fails_as_stream = False  # a client that resubscribes may refuse any other kind of response

    async def answer(self, body: bytes) -> Json | Events:
        """Returns the response to a request's body: one JSON object, which may be an error, or a stream of events."""
        try:
            result = await self._perform(*self._parse(body))
        except (RpcError, MurError) as error:
            failure = error if isinstance(error, RpcError) else RpcError(Code.INTERNAL, error.message)
            if failure.http_status != 200:
                raise
            response = error_response(self._id, failure)
            return _one_event(response) if self._fails_as_stream else response
        return self._success(result) if isinstance(result, dict) else result

    def _parse(self, body: bytes) -> tuple[str, object]:
        try:
            request = from_json(body.decode("utf-8-sig"), allow_inf_nan=False, cache_strings=False)
        except ValueError as error:
            raise RpcError(Code.PARSE, f"the body is not JSON: {error}") from None
        if not isinstance(request, dict) or type(request.get("id")) not in (str, int, type(None)):
            raise RpcError(Code.REQUEST, "the body must be one request, whose id is a string or a whole number")
        self._id = request.get("id")
        if request.get("jsonrpc") != "2.0" or not isinstance(request.get("method"), str):
            raise RpcError(Code.REQUEST, 'a request needs "jsonrpc": "2.0" and a method')
        if not re.fullmatch(r"(0\.3|1\.0)(\.\d+)?", self._headers.get("a2a-version") or "0.3"):
            raise RpcError(Code.VERSION, "A2A-Version must be 0.3 or 1.0")
        return request["method"], request.get("params")

    async def _perform(self, method: str, raw_params: object) -> Json | Events:
        if method not in _OPERATIONS:
            raise _unsupported(method)
        self._dialect, operation = _OPERATIONS[method]
        dialect, service, caller = self._dialect, self._service, self._caller
        match operation:
            case "send":
                send = read_params(params.Send, raw_params)
                status, configuration = await self._submit(send), send.configuration or params.Configuration()
                if configuration.blocking if dialect is V0_3 else not configuration.return_immediately:
                    status = await self._wait(status, lambda now: not now.is_busy)
                return dialect.sent(status, configuration.history_length)
            case "stream":
                send = read_params(params.Send, raw_params)
                configuration = send.configuration or params.Configuration()
                bare = dialect is V0_3 and not send.message.kind
                return self._events(await self._submit(send), configuration.history_length, bare=bare)
            case "get":
                get = read_params(params.AnyTask if dialect is V0_3 else params.NamedTask, raw_params)
                return dialect.task(await service.find(caller, get.id), get.history_length)
            case "cancel":
                status = await service.cancel(caller, _required_task_id(raw_params))
                return dialect.task(await self._wait(status, lambda now: now.is_final))
            case "subscribe" if method == WATCH:
                return self._events(await service.find(caller, read_params(params.AnyTask, raw_params).id), bare=True)
            case "subscribe":
                self._fails_as_stream = True
                status = await service.find(caller, _required_task_id(raw_params))
                if status.is_final and dialect is V1_0:
                    raise RpcError(Code.UNSUPPORTED, f"the task has already ended as {status.state}; use GetTask")
                return self._events(status, bare=False)
            case _:
                return await self._list(read_params(params.Listing, raw_params))

    async def _submit(self, send: params.Send) -> TaskStatus:
        message, configuration = send.message, send.configuration
        if configuration and (configuration.push_notification_config or configuration.task_push_notification_config):
            raise _unsupported("PushNotification")
        header = self._headers.get("traceparent")
        chain = tuple(re.findall("[0-9a-f]{16}", self._headers.get(CHAIN_HEADER, "")))
        envelope = Envelope(message.message_id, self._caller, header if Traceparent.parse(header) else None, chain)
        text, files = text_and_files(message) if self._takes_files else (message.text, ())
        return await self._service.submit(
            IncomingMessage(text, envelope, message.context_id or None, message.task_id or None, files)
        )

    async def _wait(self, status: TaskStatus, until: Callable[[TaskStatus], bool]) -> TaskStatus:
        async with aclosing(self._service.follow(self._caller, status)) as changes:
            while not until(status):
                status = await anext(changes)
        return status

    async def _events(self, status: TaskStatus, history_length: int | None = None, *, bare: bool) -> Events:
        """Yields a task's updates as stream events, until the task ends or starts to need input."""
        dialect, first = self._dialect, True
        async with aclosing(self._service.follow(self._caller, status)) as changes:
            async for now in changes:
                last = now.is_final or not (first or now.is_busy)
                if bare:
                    for event in bare_events(now, last=last):
                        yield event
                elif first:
                    yield None, self._success(dialect.sent(now, history_length))
                    if last and dialect is V0_3:  # where only an update can say `final`
                        yield None, self._success([*dialect.updates(now, last=True)][-1])
                else:
                    for update in dialect.updates(now, last=last):
                        yield None, self._success(update)
                if last:
                    return
                first = False

    async def _list(self, listing: params.Listing) -> Json:
        since = listing.status_timestamp_after.timestamp() if listing.status_timestamp_after else 0
        before = int(listing.page_token) if listing.page_token else None
        query = Query(listing.context_id or None, listing.status, since, listing.page_size, before)
        page = await self._service.search(self._caller, query)
        length, with_artifacts = listing.history_length or 0, listing.include_artifacts
        return {
            "tasks": [self._dialect.task(each, length, with_artifacts=with_artifacts) for each in page.statuses],
            "nextPageToken": str(page.next or ""),
            "pageSize": listing.page_size,
            "totalSize": page.total,
        }

    def _success(self, result: Json) -> Json:
        return {"jsonrpc": "2.0", "id": self._id, "result": result}


async def _one_event(response: Json) -> Events:
    yield None, response


def _required_task_id(raw_params: object) -> str:
    return read_params(params.NamedTask, raw_params).id


def _unsupported(method: str) -> RpcError:
    if "pushnotification" in method.lower():
        return RpcError(Code.NO_PUSH, "a capsule sends no push notifications; stream the task, or poll it")
    if method in ("GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard"):
        return RpcError(Code.UNSUPPORTED, "there is no extended card")
    return RpcError(Code.METHOD, f"there is no method {shorten(method, 80)}")
