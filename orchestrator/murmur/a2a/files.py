"""Decodes the files that are attached to a message, within limits."""

import base64

from murmur.a2a.errors import Code, RpcError
from murmur.a2a.params import Message, Part
from murmur.file_names import is_text
from murmur.tasks.task import File

# Each holds for all the files of a message, and again for those of an answer, which travel as base64 in one body.
MAX_FILE_BYTES = 8 << 20
MAX_FILES = 100
MAX_NAME_BYTES = 255  # Linux's own limit


def text_and_files(message: Message) -> tuple[str, tuple[File, ...]]:
    """Splits a message into its text and its files. Raises RpcError for a bad file, or too many."""
    attached = {index: part for index, part in enumerate(message.parts) if part.text is None}
    if not attached:
        return message.text, ()
    if len(attached) > MAX_FILES:
        raise RpcError(Code.PARAMS, f"params.message.parts: there are more than {MAX_FILES} files")
    files = tuple(_read_file(part, index) for index, part in attached.items())
    if sum(len(file.data) for file in files) > MAX_FILE_BYTES:
        raise RpcError(Code.PARAMS, f"params.message.parts: the files are over {MAX_FILE_BYTES >> 20} MiB in all")
    if len({file.name for file in files}) < len(files):
        raise RpcError(Code.PARAMS, "params.message.parts: two files have the same name")
    return "\n".join(part.text for part in message.parts if part.text is not None), files


def _read_file(part: Part, index: int) -> File:
    place = f"params.message.parts.{index}"
    name, encoded = (part.file.name, part.file.bytes) if part.file else (part.filename, part.raw)
    if encoded is None:
        raise RpcError(Code.CONTENT_TYPE, f"{place}: send text, or a file's bytes; a URL is not fetched")
    name = name or f"part-{index}"
    if name in (".", "..") or "/" in name or not is_text(name) or len(name.encode()) > MAX_NAME_BYTES:
        raise RpcError(
            Code.PARAMS, f"{place}: a file's name must be one line of text, with no folder, in {MAX_NAME_BYTES} bytes"
        )
    encoded = "".join(encoded.split())  # base64(1) wraps its lines
    try:
        # Protocol Buffers' JSON allows either alphabet, with or without padding.
        return File(name, base64.b64decode(encoded + "=" * (-len(encoded) % 4), altchars="-_", validate=True))
    except ValueError:
        raise RpcError(Code.PARAMS, f"{place}: the file's bytes are not base64") from None
