"""Fetches a caller's records from a server. Nothing that the server sends is trusted."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import httpx

from murmur.a2a.peers import full_url
from murmur.errors import MurError, io_error
from murmur.manifest.variables import TOKEN_VARIABLE
from murmur.network.web import web_client
from murmur.serve.records.protocol import RECORDS_PATH, SEAL_KEY_HEADER, SESSION_ID
from murmur.text import shorten
from murmur.trace.archive import MAX_UNPACKED_BYTES, unpack
from murmur.trace.seal_key import PublicKey

MAX_JSON_BYTES = 1 << 20
MAX_LISTED = 1_000_000
TIMEOUT = httpx.Timeout(300, connect=15)  # a server packs a record before it answers

ONCE_ENDED = "a session can be pulled once it has ended, which an idle one does after the server's --idle-seconds"
_HINTS = {401: f"set {TOKEN_VARIABLE} to your token", 404: ONCE_ENDED, 409: ONCE_ENDED, 503: "try again later"}
_MALFORMED = (ValueError, LookupError, TypeError, RecursionError)


class PullError(MurError):
    """A server did not give what was asked for."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__("E-SRV-003", message, hint)


class RecordError(PullError):
    """One record cannot be had, though others may."""


@dataclass(frozen=True)
class Listing:
    """The ids of a caller's ended sessions, oldest first. It is not complete if the server's bucket was away."""

    session_ids: list[str]
    is_complete: bool


class RecordsClient:
    """The records of one caller, on the server at `url`, which may also be that of one of its capsules."""

    def __init__(self, url: str, token: str | None) -> None:
        try:
            given = httpx.URL(full_url(url))
        except (ValueError, httpx.InvalidURL) as error:
            raise PullError(f"the address {error}", "give the URL of a `mur serve`") from None
        path = f"{given.path.rstrip('/')}/".partition("/capsules/")[0].rstrip("/")
        self.url = str(given.copy_with(path=path or None, query=None, fragment=None))
        headers = {"accept-encoding": "identity"} | ({"authorization": f"Bearer {token}"} if token else {})
        self._http = web_client(httpx.Client, given, headers=headers, timeout=TIMEOUT)

    def close(self) -> None:
        self._http.close()

    def listing(self, since_ms: int = 0) -> Listing:
        """The sessions that started at this Unix time, or later."""
        ids, is_complete, has_more = [f"ses_{since_ms:012x}{0:020x}"], True, True
        while has_more:
            with self._get("", after=ids[-1]) as response:
                page = _json_of(response)
            try:
                new, has_more, is_complete = page["sessions"], page["more"], is_complete and page["complete"] is True
                is_valid = all(map(SESSION_ID.fullmatch, new)) and all(a < b for a, b in pairwise([ids[-1], *new]))
            except _MALFORMED:
                is_valid = False
            if not is_valid or (has_more and not new):
                raise self._not_a_server()
            ids += new
            if len(ids) > MAX_LISTED:
                raise PullError(f"{self.url} lists over {MAX_LISTED:,} sessions", "ask for fewer, with --since")
        return Listing(ids[1:], is_complete)

    def pull(self, session_id: str, sessions: Path) -> PublicKey | None:
        """Makes the folder `sessions / session_id`, whole or not at all. Returns the key that the server seals with."""
        if not SESSION_ID.fullmatch(session_id):
            raise RecordError(f"{session_id!r} is not a session's id")
        try:
            sessions.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".pull-", dir=sessions) as draft:
                (session := Path(draft, session_id)).mkdir(0o700)
                Path(draft, ".gitignore").write_text("*\n")
                with Path(draft, "archive").open("w+b") as archive, self._get(f"/{session_id}") as response:
                    for piece in response.iter_raw():
                        archive.write(piece)
                        if response.num_bytes_downloaded > MAX_UNPACKED_BYTES:
                            raise ValueError(f"is over {MAX_UNPACKED_BYTES >> 30} GiB")
                    archive.seek(0)
                    unpack(archive, session)
                Path(draft, ".gitignore").rename(session / ".gitignore")
                session.rename(sessions / session_id)
        except ValueError as error:
            raise RecordError(f"the archive of {session_id} from {self.url} {error}") from None
        except OSError as error:
            raise io_error(error, f"write {sessions / session_id}") from None
        with suppress(ValueError):
            return PublicKey.parse(response.headers.get(SEAL_KEY_HEADER, ""))
        return None

    @contextmanager
    def _get(self, path: str, **query: str) -> Iterator[httpx.Response]:
        try:
            with self._http.stream("GET", self.url + RECORDS_PATH + path, params=query) as response:
                if response.status_code != 200:
                    raise self._refusal(response, is_for_one=bool(path))
                yield response
        except httpx.HTTPError as error:
            problem = str(error) or type(error).__name__
            raise PullError(f"cannot reach {self.url}: {problem}", "check that the server is running") from None

    def _refusal(self, response: httpx.Response, *, is_for_one: bool) -> PullError:
        status = response.status_code
        if status == 404 and not is_for_one:
            return self._not_a_server()
        try:
            reason = f": {shorten(str(_json_of(response)['error']['message']), 300)}"
        except _MALFORMED:
            reason = ""
        kind = RecordError if is_for_one and status in (404, 409, 500) else PullError
        return kind(f"{self.url} answered {status}{reason}", _HINTS.get(status))

    def _not_a_server(self) -> PullError:
        return PullError(
            f"{self.url} does not list records", f"give the URL of a `mur serve`, with {RECORDS_PATH} open"
        )


def _json_of(response: httpx.Response) -> Any:
    """A response's body, or None if it is too long or not JSON."""
    body = bytearray()
    for piece in response.iter_raw():
        body += piece
        if len(body) > MAX_JSON_BYTES:
            return None
    with suppress(*_MALFORMED):
        return json.loads(body)
    return None
