"""A seal: the host's signed statement of what it wrote to a session's trace and blobs.

docs/reference/seals.md has the format.
"""

import hashlib
import json
import zlib
from base64 import b64decode, b64encode
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from murmur.trace.seal_key import PublicKey

SEAL_FOLDER = "logs"  # which no sandbox can write to
SEAL_FILE = "seal.jsonl"
SEAL_PATH = f"{SEAL_FOLDER}/{SEAL_FILE}"  # from the session's folder
SEAL_FORMAT = "murmur-seal-1"
CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class Statement:
    """What a seal says of one session."""

    session_id: str
    trace_sha256: str
    trace_bytes: int
    line_checksums: bytes  # they only show where a change is: the hash decides whether there is one
    blobs: frozenset[str]  # each is named by its hash


class RecordDigest:
    """Hashes a record as it is written, so that a seal reads nothing back and says what the host itself wrote."""

    def __init__(self) -> None:
        self.blobs: set[str] = set()
        self.size = 0
        self._hash = hashlib.sha256()
        self._checksums = bytearray()
        self._checksum = 0

    def add(self, piece: bytes, *, ends_line: bool = True) -> None:
        """Adds a line of the trace, or a part of one."""
        self.size += len(piece)
        self._hash.update(piece)
        self._checksum = zlib.crc32(piece, self._checksum)
        if ends_line:
            self._checksums += self._checksum.to_bytes(CHECKSUM_BYTES)
            self._checksum = 0

    def statement(self, session_id: str) -> Statement:
        return Statement(session_id, self._hash.hexdigest(), self.size, bytes(self._checksums), frozenset(self.blobs))


def load_signing() -> None:
    """Imports what `sign` needs, which is slow, for a caller that has time to spare now."""
    import_module("murmur.trace.seal_key")


def sign(statement: Statement) -> bytes:
    """The content of a seal's file, under this user's key. Raises MurError."""
    from murmur.trace.seal_key import PublicKey, own_key  # only a session's end needs `cryptography`

    key = own_key()
    signed = _line(
        format=SEAL_FORMAT,
        session_id=statement.session_id,
        trace_sha256=statement.trace_sha256,
        trace_bytes=statement.trace_bytes,
        blobs=sorted(statement.blobs),
        line_checksums=b64encode(statement.line_checksums).decode(),
    )
    return signed + _line(key=str(PublicKey.of(key)), signature=b64encode(key.sign(signed)).decode())


@dataclass(frozen=True)
class Seal:
    """A seal whose signature is that of the key which it names. Whose key that is remains to be judged."""

    statement: Statement
    key: "PublicKey"

    @classmethod
    def parse(cls, content: bytes) -> Self:
        """Raises ValueError, whose message goes on from "the seal"."""
        from murmur.trace.seal_key import PublicKey

        signed, newline, rest = content.partition(b"\n")
        try:
            signature = json.loads(rest)
            key = PublicKey.parse(signature["key"])
            if not key.has_signed(signed + newline, b64decode(signature["signature"], validate=True)):
                raise _RefusedError("does not match its signature")
            said = json.loads(signed)
            if said["format"] != SEAL_FORMAT:
                raise _RefusedError("is of a format that this version of mur does not know")
            statement = Statement(
                str(said["session_id"]),
                str(said["trace_sha256"]),
                int(said["trace_bytes"]),
                b64decode(said["line_checksums"]),
                frozenset(map(str, said["blobs"])),
            )
        except _RefusedError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            raise ValueError("is damaged") from None
        return cls(statement, key)


class _RefusedError(ValueError):
    """A seal can be read, and is no good."""


def _line(**values: Any) -> bytes:
    return json.dumps(values, separators=(",", ":")).encode() + b"\n"
