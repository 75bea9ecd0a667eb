"""`/records`: lists and gives a caller's own records, from this server's disk and from the bucket."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import BaseRoute, Route

from murmur.errors import MurError
from murmur.serve.callers import Callers
from murmur.serve.logs import log_error
from murmur.serve.records import disk
from murmur.serve.records.protocol import PAGE_SESSIONS, RECORDS_PATH, SEAL_KEY_HEADER, SESSION_ID
from murmur.serve.refusals import Refusal
from murmur.threads import in_thread
from murmur.trace.archive import PIECE_BYTES
from murmur.trace.seal_key import PublicKey, existing_key

if TYPE_CHECKING:
    from murmur.serve.records.bucket import Bucket


class RecordRoutes:
    """The routes of `/records`. Every look-up starts from the caller's name, so none can reach another's record."""

    def __init__(self, sessions: Path, bucket: "Bucket | None", callers: Callers) -> None:
        self._index = disk.CallerIndex(sessions)
        self._bucket = bucket
        self._callers = callers
        self.routes: list[BaseRoute] = [
            Route(RECORDS_PATH, partial(self._answer, self._list)),
            Route(RECORDS_PATH + "/{session_id}", partial(self._answer, self._get)),
        ]

    async def _answer(self, handle: Callable[[str, Request], Awaitable[Response]], request: Request) -> Response:
        try:
            response = await handle(self._callers.identify(request.headers).name, request)
        except Refusal as error:
            return _refusal(error.http_status, str(error))
        except MurError as error:
            log_error(error)  # the caller is told less, since the message names the operator's paths or endpoint
            return _refusal(500, "a record cannot be read, which the server's log describes")
        response.headers["cache-control"] = "no-store"
        return response

    async def _list(self, caller: str, request: Request) -> Response:
        after = request.query_params.get("after", "")
        if after and not SESSION_ID.fullmatch(after):
            return _refusal(400, "`after` is not a session's id")

        def ended_here() -> list[str]:
            ended = filter(disk.has_ended, self._index.sessions_of(caller, after))
            return [session.name for session in islice(ended, PAGE_SESSIONS + 1)]

        # The disk comes first: a record leaves it only once it is in the bucket.
        ids, is_complete = await in_thread(ended_here), True
        try:
            ids += await self._bucket.session_ids(caller, after, PAGE_SESSIONS + 1) if self._bucket else []
        except MurError as error:
            log_error(error)
            is_complete = False
        ids = sorted(set(ids))
        page = {"sessions": ids[:PAGE_SESSIONS], "more": len(ids) > PAGE_SESSIONS, "complete": is_complete}
        return JSONResponse(page)

    async def _get(self, caller: str, request: Request) -> Response:
        if SESSION_ID.fullmatch(session_id := request.path_params["session_id"]):
            session = self._index.folder / session_id
            if disk.caller_of(session) == caller:
                if not disk.has_ended(session):
                    return _refusal(409, f"session {session_id} is still running")
                try:
                    archive = await in_thread(lambda: disk.archive_of(session))
                    return _archive(os.fstat(archive.fileno()).st_size, _pieces(archive))
                except MurError as error:
                    if error.code != "E-IO-001":  # or it was removed just now, and may be in the bucket
                        raise
            try:
                if self._bucket and (found := await self._bucket.get(caller, session_id)):
                    return _archive(*found)
            except MurError as error:
                log_error(error)
                return _refusal(503, "the bucket is away")
        return _refusal(404, "you have no ended session with this id")


def _archive(size: int, pieces: AsyncIterator[bytes]) -> Response:
    headers = {"content-length": str(size)}
    with suppress(MurError):
        if key := existing_key():
            headers[SEAL_KEY_HEADER] = str(PublicKey.of(key))
    return StreamingResponse(pieces, headers=headers, media_type="application/gzip")


async def _pieces(file: IO[bytes]) -> AsyncIterator[bytes]:
    with file:
        while piece := file.read(PIECE_BYTES):
            yield piece


def _refusal(status: int, message: str) -> Response:
    headers = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "5"}}.get(status)
    return JSONResponse({"error": {"message": message}}, status, headers)
