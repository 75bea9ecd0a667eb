"""The Ed25519 key that seals this user's sessions. Each key is written as its 32 bytes in base64, after a label."""

import os
import re
from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from murmur.disk import lock_folder
from murmur.errors import MurError, io_error
from murmur.locations import seal_key_path

PUBLIC_LABEL = "ed25519:"
PRIVATE_LABEL = "ed25519-private:"
MAX_KEY_FILE_BYTES = 4096


@dataclass(frozen=True)
class PublicKey:
    """A key that checks seals. Its `str` is what a user passes on."""

    raw: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError."""
        return cls(_decode(PUBLIC_LABEL, text))

    @classmethod
    def of(cls, private: Ed25519PrivateKey) -> Self:
        return cls(private.public_key().public_bytes_raw())

    def __str__(self) -> str:
        return PUBLIC_LABEL + b64encode(self.raw).decode()

    def has_signed(self, message: bytes, signature: bytes) -> bool:
        try:
            Ed25519PublicKey.from_public_bytes(self.raw).verify(signature, message)
        except InvalidSignature:
            return False
        return True


def existing_key() -> Ed25519PrivateKey | None:
    """This user's key, if there is one. Raises MurError if it cannot be read."""
    path = seal_key_path()
    try:
        with path.open(encoding="ascii") as file:
            return Ed25519PrivateKey.from_private_bytes(_decode(PRIVATE_LABEL, file.read(MAX_KEY_FILE_BYTES)))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise io_error(error, f"read {path}") from None
    except ValueError:
        hint = "put your copy back, or move it away to have a new one made"
        raise MurError("E-TRC-003", f"{path} is not a key for seals", hint) from None


def own_key() -> Ed25519PrivateKey:
    """This user's key, which is made if there is none. One that exists is never replaced. Raises MurError."""
    if key := existing_key():
        return key
    path = seal_key_path()
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with lock_folder(path.parent):
            return existing_key() or _make_key()
    except OSError as error:
        raise io_error(error, f"create {path}") from None


def _make_key() -> Ed25519PrivateKey:
    path, key = seal_key_path(), Ed25519PrivateKey.generate()
    if path.is_symlink():  # as to a disk that is not mounted
        raise MurError("E-TRC-003", f"{path} is a link that leads nowhere", "mend it, or remove it to have a key made")
    draft = path.with_name(f".{path.name}")
    draft.unlink(missing_ok=True)
    try:
        with open(draft, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(f"{PRIVATE_LABEL}{b64encode(key.private_bytes_raw()).decode()}\n")
            file.flush()
            os.fsync(file.fileno())
        draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)
    return key


def _decode(label: str, text: str) -> bytes:
    if not (match := re.fullmatch(rf"{label}([A-Za-z0-9+/]{{43}}=)", text.strip())):
        raise ValueError("not a key")
    return b64decode(match[1])
