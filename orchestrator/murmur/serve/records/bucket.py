"""The records in S3-compatible storage. Each is one object: PREFIX/CALLER/SESSION.tar.gz."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import IO

from obstore.store import S3Store

from murmur.a2a.peers import full_url
from murmur.errors import MurError
from murmur.serve.records.protocol import SESSION_ID
from murmur.text import shorten
from murmur.trace.archive import PIECE_BYTES

SUFFIX = ".tar.gz"
ANSWER_SECONDS = 15  # for a listing, or the start of a record, while a caller waits
NO_CALLER = "=none"  # the folder of a server with no tokens. No name is written so
ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")

_URL = re.compile(r"s3://([A-Za-z0-9._-]+)(?:/(.*))?")
_HINT = "check that the bucket exists, and the endpoint, the region and the keys in the AWS_* variables"


class BucketError(MurError):
    """The bucket cannot be reached, or refuses."""

    def __init__(self, message: str, hint: str = _HINT) -> None:
        super().__init__("E-SRV-002", message, hint)


class Bucket:
    """Stores and finds each caller's records. Every method raises BucketError.

    The endpoint and the credentials come from the usual AWS_* variables.
    """

    def __init__(self, url: str) -> None:
        if not (match := _URL.fullmatch(url)):  # the error does not quote it, since a wrong one may hold a key
            raise BucketError("--bucket is not the URL of a bucket", "write s3://BUCKET or s3://BUCKET/PREFIX")
        self.url = url
        for name, value in os.environ.items():
            if name.startswith("AWS_") and not value.isprintable():
                hint = "a Secret that was made from a file often ends in one"
                raise BucketError(f"{name} holds a line break, or another control character", hint)
        endpoint = next(filter(None, map(os.environ.get, ENDPOINT_VARIABLES)), None)
        if endpoint is not None and not _is_url(endpoint):
            raise BucketError("the bucket's endpoint is not an http or https URL", "mend AWS_ENDPOINT_URL")
        with self._errors("use"):
            self._store = S3Store(
                match[1],
                prefix=(match[2] or "").strip("/") or None,
                client_options={
                    "allow_http": (endpoint or "").startswith("http://"),
                    # In place of a limit on a whole request, which a large record would meet.
                    "read_timeout": timedelta(seconds=60),
                    "timeout": timedelta(days=1),
                },
                # Few, since the uploader tries again by itself, and a caller should hear of an outage soon.
                retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
            )

    async def put(self, caller: str, session_id: str, archive: IO[bytes]) -> None:
        with self._errors("write to"):
            await self._store.put_async(_key(caller, session_id), archive, max_concurrency=2)

    async def get(self, caller: str, session_id: str) -> tuple[int, AsyncIterator[bytes]] | None:
        """The size and the bytes of a record, or None if the caller has no such one."""
        with self._errors("read from"):
            try:
                found = await asyncio.wait_for(self._store.get_async(_key(caller, session_id)), ANSWER_SECONDS)
            except FileNotFoundError:
                return None

        async def pieces() -> AsyncIterator[bytes]:
            with self._errors("read from"):
                async for piece in found.stream(PIECE_BYTES):
                    yield bytes(piece)

        return found.meta["size"], pieces()

    async def session_ids(self, caller: str, after: str, most: int) -> list[str]:
        """The first of the caller's sessions whose ids sort after `after`, oldest first."""
        ids: list[str] = []
        with self._errors("list"):
            async with asyncio.timeout(ANSWER_SECONDS):
                async for objects in self._store.list_async(
                    _folder(caller), offset=_key(caller, after) if after else None
                ):
                    names = (each["path"].removeprefix(f"{_folder(caller)}/").removesuffix(SUFFIX) for each in objects)
                    ids += filter(SESSION_ID.fullmatch, names)
                    if len(ids) >= most:
                        break
        return ids[:most]

    @contextmanager
    def _errors(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # obstore's have no common base
            cause = " ".join(str(error).partition("\n\nDebug source")[0].split()) or "it does not answer"
            raise BucketError(f"cannot {doing} {self.url}: {shorten(cause, 600)}") from None


def _is_url(endpoint: str) -> bool:
    try:
        return full_url(endpoint) == endpoint
    except ValueError:
        return False


def _key(caller: str, session_id: str) -> str:
    return f"{_folder(caller)}/{session_id}{SUFFIX}"


def _folder(caller: str) -> str:
    """A caller's name as one part of a key. What is not plain, or is a dot in front, is written as =XX."""
    return re.sub(rb"^\.|[^\w.@-]", lambda byte: b"=%02X" % byte[0][0], caller.encode()).decode() or NO_CALLER
