"""Calls a model API over HTTP: one streamed request a turn, tried again when that can help."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace

import httpx
from httpx_sse import EventSource, SSEError
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, stop_after_attempt, wait_exponential

from murmur.drivers.api import Api, StreamError
from murmur.drivers.attachments import AttachmentFilter
from murmur.drivers.cleaning import clean_reply, encode_request, quote
from murmur.drivers.error_responses import ErrorResponse, parse_error_response, wait_in
from murmur.drivers.messages import DriverError, Message, PromptPrefix, Reply, make_reply
from murmur.drivers.transport import STALL_SECONDS, TIMEOUT, CappedStream, describe_failure, route_url
from murmur.errors import Notice, Notify
from murmur.manifest.model import ModelSettings
from murmur.network.web import web_client
from murmur.secrets import Secrets

MAX_ATTEMPTS = 4
MAX_RETRY_AFTER = 120  # a longer wait is for the user to decide
MAX_ERROR_BYTES = 1 << 20
MAX_PAGE_BYTES = 4 << 20  # of the list of models
MODELS_SECONDS = 5

_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_backoff = wait_exponential(multiplier=0.5, max=8)


class _TransientError(DriverError):
    """A failure that may pass, so the request is worth trying again."""

    def __init__(self, message: str, hint: str | None = None, retry_after: float | None = None) -> None:
        super().__init__(message, hint)
        self.retry_after = retry_after


class _InvalidRequestError(DriverError):
    """The provider found fault with what the request holds. `body` is its response, not yet masked."""

    def __init__(self, message: str, body: str) -> None:
        super().__init__(message)
        self.body = body


class HttpDriver:
    """The `Driver` for a model behind an HTTP API. It holds the key, and masks it in replies and errors."""

    def __init__(self, api: Api, settings: ModelSettings, notify: Notify) -> None:
        self.model = settings.model
        self._api = api
        self._settings = settings
        self._notify = notify
        self._secrets = Secrets([settings.api_key])
        self._endpoint = httpx.URL(settings.endpoint)
        self._server = self._endpoint.netloc.decode()
        self._attachments = AttachmentFilter(api, self._endpoint.host, settings.model)
        self._client = web_client(
            httpx.AsyncClient, self._endpoint, headers=api.headers(settings.api_key), timeout=TIMEOUT
        )

    async def reply(self, prefix: PromptPrefix, messages: Sequence[Message]) -> Reply:
        try:
            reply = await self._accepted_reply(prefix, messages)
        except DriverError as error:
            tries = f" ({MAX_ATTEMPTS} attempts)" if isinstance(error, _TransientError) else ""
            hint = error.hint and self._secrets.mask(error.hint)
            raise DriverError(self._secrets.mask(error.message) + tries, hint) from None
        return clean_reply(reply, self._secrets)

    async def close(self) -> None:
        await self._client.aclose()

    async def _accepted_reply(self, prefix: PromptPrefix, messages: Sequence[Message]) -> Reply:
        """Asks for a reply, and again without any attachment that the provider will not take back."""
        while True:
            outgoing = self._attachments.prepare(prefix, messages)
            try:
                return outgoing.mark(await self._request(prefix, outgoing.messages))
            except _InvalidRequestError as error:
                if not (withheld := self._attachments.withhold(error.body, outgoing)):
                    raise
                self._notify(Notice("note", self._secrets.mask(f"{error.message}; going on without {withheld}")))

    async def _request(self, prefix: PromptPrefix, messages: Sequence[Message]) -> Reply:
        request = self._api.request(self._settings, prefix, messages) | self._settings.config
        body = encode_request({name: value for name, value in request.items() if value is not None})
        retrying = AsyncRetrying(
            retry=retry_if_exception(lambda error: isinstance(error, _TransientError)),
            stop=stop_after_attempt(MAX_ATTEMPTS),
            wait=_retry_delay,
            before_sleep=self._announce_retry,
            reraise=True,
        )
        reply: Reply = await retrying(self._attempt, body)
        # vLLM and others give a call as the reason for stopping, even when the limit cut that call.
        limits = [request[name] for name in _LIMIT_FIELDS if request.get(name)]  # the driver's config may set one
        if reply.message.calls and reply.usage.output in limits:
            reply = make_reply(reply.message.content, reply.usage, cut_short=True)
        return replace(reply, attempts=retrying.statistics["attempt_number"])

    def _url(self, route: str) -> httpx.URL:
        return route_url(self._endpoint, route, self._api.version)

    async def _attempt(self, body: bytes) -> Reply:
        headers = {"content-type": "application/json", "accept": "text/event-stream"}
        try:
            async with (
                asyncio.timeout(STALL_SECONDS) as stall,
                self._client.stream("POST", self._url(self._api.route), content=body, headers=headers) as response,
            ):
                response.stream = CappedStream(response.stream)
                if response.is_success:
                    return await self._assemble(response, stall)
                text = await _read_capped(response, MAX_ERROR_BYTES)
            raise await self._explain(parse_error_response(response.status_code, response.headers, text))
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            message = f"cannot connect to {self._server}: {describe_failure(error)}"
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise DriverError(message, "to trust a private CA, name its bundle in SSL_CERT_FILE") from None
            raise _TransientError(message, "check inference.endpoint, and that the server is up") from None
        except TimeoutError:
            message = f"the reply from {self._server} has stalled: only keep-alives for {STALL_SECONDS} s"
            raise DriverError(message, "try again later") from None
        except httpx.RequestError as error:
            raise _TransientError(f"the reply from {self._server} was cut off: {describe_failure(error)}") from None
        except StreamError as error:
            message = f"the reply from {self._server} failed: {quote(str(error), self._secrets)}"
            if error.transient:
                raise _try_later(message, None, wait_in(error.details)) from None
            raise _InvalidRequestError(message, error.details) from None

    async def _assemble(self, response: httpx.Response, stall: asyncio.Timeout) -> Reply:
        assembler, kind = self._api.assembler(), response.headers.get("content-type", "nothing")
        try:
            if kind.startswith("application/json"):
                return assembler.whole(json.loads(await response.aread()))
            async with aclosing(EventSource(response).aiter_sse()) as events:
                async for event in events:
                    if event.data and event.event != "ping":
                        stall.reschedule(asyncio.get_running_loop().time() + STALL_SECONDS)
                    if event.data and (reply := assembler.feed(event.data)):
                        await _skip_to_end(events)
                        return reply
        except (SSEError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            if "text/event-stream" in kind:
                raise StreamError("it holds an event that this API does not have", transient=True) from None
            hint = "check that inference.endpoint is the API's base URL, and that the driver suits it"
            raise DriverError(f"{self._server} answered with {kind}, not an event stream", hint) from None
        raise _TransientError(f"the reply from {self._server} was cut off before its end")

    async def _explain(self, failure: ErrorResponse) -> DriverError:
        """The error for a failed request, with a hint at the fix."""
        reason = quote(failure.message, self._secrets) or "no reason given"
        message = f"{self._server} answered {failure.status}: {reason}"
        if failure.is_transient:
            return _try_later(message, "try again later", failure.retry_after)
        if failure.is_billing:
            return DriverError(message, "check the account's balance and spending limit")
        if failure.is_about_the_key:
            if self._settings.api_key:
                return DriverError(message, "check the key that inference.api_key gives")
            return DriverError(message, "no key was sent: add `api_key: ${NAME}` under inference")
        offered = await self._models() if failure.may_be_about_the_model else []
        if offered and self.model not in offered:
            return DriverError(message, f"set inference.model to one that it offers: {', '.join(offered)}")
        if failure.status < 400 or failure.status in (404, 405):
            return DriverError(message, "check inference.endpoint and inference.model")
        return _InvalidRequestError(message, failure.body)

    async def _models(self) -> list[str]:
        """The models that the provider offers, or none if it will not list them."""
        models: list[str] = []
        url = self._url("/models")
        try:
            for _ in range(20):
                async with asyncio.timeout(MODELS_SECONDS), self._client.stream("GET", url) as response:
                    page = json.loads(await _read_capped(response, MAX_PAGE_BYTES))
                models += [str(model["id"]) for model in page["data"]]
                if not page.get("has_more"):
                    break
                url = url.copy_set_param("after_id", models[-1])
        except (httpx.HTTPError, TimeoutError, ValueError, LookupError, TypeError, RecursionError):
            return []
        return sorted(set(models))

    def _announce_retry(self, state: RetryCallState) -> None:
        error = self._secrets.mask(str(state.outcome and state.outcome.exception()))
        self._notify(Notice("progress", f"{error}; trying again in {state.upcoming_sleep:.1f} s"))


def _try_later(message: str, hint: str | None, retry_after: float | None) -> DriverError:
    if (retry_after or 0) > MAX_RETRY_AFTER:
        return DriverError(message, f"it asks for a wait of {retry_after:.0f} s; try again then")
    return _TransientError(message, hint, retry_after)


def _retry_delay(state: RetryCallState) -> float:
    asked = getattr(state.outcome and state.outcome.exception(), "retry_after", None)
    return _backoff(state) if asked is None else float(asked)


async def _skip_to_end(events: AsyncIterator[object]) -> None:
    """Reads the rest of a response, so that its connection stays open for the next turn."""
    with suppress(TimeoutError, httpx.RequestError):
        async with asyncio.timeout(0.2):
            async for _ in events:
                pass


async def _read_capped(response: httpx.Response, limit: int) -> str:
    data = b""
    async for piece in response.aiter_bytes():
        data += piece
        if len(data) > limit:
            break
    return data.decode(errors="replace")
