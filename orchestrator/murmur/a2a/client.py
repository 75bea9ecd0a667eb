"""Calls any A2A agent, in the version that its card offers."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import Any

import httpx

from murmur.a2a.card import CARD_PATH
from murmur.a2a.dialects import V0_3, V1_0, Dialect, Json, Operation, read_state
from murmur.a2a.peers import Peer, full_url
from murmur.errors import MurError
from murmur.manifest.variables import TOKEN_VARIABLE
from murmur.network.web import web_client
from murmur.tasks.task import TaskStatus
from murmur.text import compact_json, shorten

MAX_REPLY_BYTES = 16 << 20
CANCEL_SECONDS = 1
TIMEOUT = httpx.Timeout(None, connect=15)
FIRST_POLL_SECONDS, LAST_POLL_SECONDS = 0.01, 0.5

_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RecursionError)


class PeerError(MurError):
    """Another agent could not be reached, or answered with an error."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__("E-A2A-003", message, hint)


class Client:
    """Sends messages to one A2A agent, and waits for its tasks. Raises PeerError when a call fails.

    It waits by polling, which every agent supports. It has no deadline of its own, so the caller must set one.
    """

    def __init__(self, peer: Peer) -> None:
        self._name = peer.url
        self._url = httpx.URL(full_url(peer.url))
        self._dialect: Dialect | None = None
        self._tenant: Json = {}
        # Not compressed, so that the cap on a reply is a cap on memory.
        headers = {"accept-encoding": "identity"} | ({"authorization": f"Bearer {peer.token}"} if peer.token else {})
        try:
            self._http = web_client(httpx.AsyncClient, self._url, headers=headers, timeout=TIMEOUT)
        except MurError as error:
            raise PeerError(f"cannot call {peer.url}: {error.message}", error.hint) from None

    async def send(
        self,
        message_id: str,
        text: str,
        *,
        context_id: str | None = None,
        task_id: str | None = None,
        headers: Mapping[str, str] = {},
    ) -> TaskStatus:
        """Sends a message, and returns its task's status as soon as the agent has accepted it."""
        dialect = self._dialect = self._dialect or await self._discover()
        message = dialect.message("user", message_id, text, contextId=context_id, taskId=task_id)
        non_blocking = {"blocking": False} if dialect is V0_3 else {"returnImmediately": True}
        return await self._call("send", {"message": message, "configuration": non_blocking}, headers)

    async def wait(self, status: TaskStatus) -> TaskStatus:
        """Waits until the task ends or needs input, and returns its status."""
        async for now in self.follow(status):
            status = now
        return status

    async def follow(self, status: TaskStatus) -> AsyncIterator[TaskStatus]:
        """Yields the task's status after each poll, until the task ends or needs input."""
        pause = FIRST_POLL_SECONDS
        while status.is_busy:
            await asyncio.sleep(pause)
            pause = min(pause * 1.3, LAST_POLL_SECONDS)
            status = await self._call("get", {"id": status.task_id}, {})
            yield status

    async def abandon(self, status: TaskStatus) -> None:
        """Asks the agent to cancel a task that nobody is waiting for. A refusal or a failure is ignored."""
        if not status.is_final:
            with suppress(PeerError, TimeoutError):
                await asyncio.wait_for(self._call("cancel", {"id": status.task_id}, {}), CANCEL_SECONDS)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _discover(self) -> Dialect:
        """Reads the agent's card for its protocol version and its path.

        A host that the card names is ignored, since the network grant and the token are for the configured host.
        """
        for base in dict.fromkeys([self._url.path.rstrip("/"), ""]):
            code, body = await self._fetch("GET", self._url.copy_with(path=base + CARD_PATH))
            if code != 200:
                continue
            with suppress(*_MALFORMED, httpx.InvalidURL):
                dialect, interface = _interface(json.loads(body))
                if base or self._url.path == "/":
                    path = httpx.URL(full_url(interface["url"])).path
                    self._url = self._url if path == "/" else self._url.copy_with(path=path)
                self._tenant = {"tenant": interface["tenant"]} if interface.get("tenant") else {}
                return dialect
        return V0_3

    async def _call(self, operation: Operation, params: Json, headers: Mapping[str, str]) -> TaskStatus:
        dialect = self._dialect or V0_3
        request = {"jsonrpc": "2.0", "id": 1, "method": dialect.methods[operation], "params": params | self._tenant}
        headers = {"content-type": "application/json", "a2a-version": dialect.version, **headers}
        code, body = await self._fetch("POST", self._url, content=compact_json(request), headers=headers)
        if code == 401:
            hint = f"`mur send` takes it from {TOKEN_VARIABLE}; for a rig, `mur rig up` has printed it"
            raise PeerError(f"{self._name} answered 401: the bearer token is missing or wrong", hint)
        try:
            reply = json.loads(body)
            if error := reply.get("error"):
                detail = shorten(f"{error['code']}: {error['message']}", 500)
                raise PeerError(f"{self._name} answered with the error {detail}")
            return _read_status(reply["result"])
        except _MALFORMED:
            raise PeerError(f"{self._name} answered with HTTP {code}, and not in A2A") from None

    async def _fetch(self, method: str, url: httpx.URL, **options: Any) -> tuple[int, bytes]:
        body = bytearray()
        try:
            async with self._http.stream(method, url, **options) as response:
                async for chunk in response.aiter_raw():
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise PeerError(f"the reply of {self._name} is over {MAX_REPLY_BYTES >> 20} MiB")
        except httpx.HTTPError as error:
            problem = str(error) or type(error).__name__
            raise PeerError(f"cannot reach {self._name}: {problem}", "check that the agent is running") from None
        return response.status_code, bytes(body)


def _interface(card: Json) -> tuple[Dialect, Json]:
    """Picks one of a card's JSON-RPC interfaces. An agent of a later 1.x is asked for 1.0, which it may still speak."""
    offered = [each for each in card.get("supportedInterfaces", ()) if each.get("protocolBinding") == "JSONRPC"]
    for dialect, version in ((V1_0, "1.0"), (V1_0, "1."), (V0_3, "0.3")):
        for each in offered:
            if (each.get("protocolVersion") or "1.0").startswith(version):
                return dialect, each
    others = [each for each in card.get("additionalInterfaces", ()) if each["transport"] == "JSONRPC"]
    return V0_3, others[0] if others else card


def _read_status(result: Json) -> TaskStatus:
    result = result.get("task") or result.get("message") or result
    context_id = str(result.get("contextId") or "")
    if "status" not in result:  # a message, from an agent that answers with no task
        return TaskStatus("", context_id, "completed", _text(result["parts"]))
    state = read_state(result["status"]["state"])
    note = _text((result["status"].get("message") or {}).get("parts", ()))
    answer = "\n\n".join(_text(artifact["parts"]) for artifact in result.get("artifacts") or ())
    if state == "input-required":
        answer, note = "", note or answer
    elif state == "completed":
        # Only the last message can be an answer: an earlier one of the agent's is a question.
        last = [each for each in (result.get("history") or [])[-1:] if each.get("role") in ("agent", "ROLE_AGENT")]
        answer, note = answer or note or (_text(last[0]["parts"]) if last else ""), ""
    return TaskStatus(str(result["id"]), context_id, state, answer, note)


def _text(parts: list[Json]) -> str:
    def part_text(part: Json) -> str:
        if "data" in part:
            return compact_json(part["data"]).decode()
        return str(part.get("text", "[a file, which is not passed on]"))

    return "\n".join(map(part_text, parts)).encode(errors="replace").decode()
