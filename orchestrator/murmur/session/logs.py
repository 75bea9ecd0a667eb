"""The log of set-up, a hook or a server, which it cannot use to fill the disk."""

import codecs
from collections.abc import AsyncIterator
from contextlib import suppress

from murmur.drivers.messages import tool_name
from murmur.engines.channel import Stream
from murmur.secrets import Secrets
from murmur.session.files.folder import SessionFolder
from murmur.session.layout import LOGS_FOLDER

MAX_CHARACTERS = 4 << 20
LINE_CHARACTERS = 16 << 10  # a longer line is broken


class ProgramLog:
    def __init__(self, folder: SessionFolder, secrets: Secrets, name: str) -> None:
        self._folder = folder
        self._secrets = secrets
        self._file = f"{tool_name(name)}.log"
        self._room = MAX_CHARACTERS
        self.name = f"{LOGS_FOLDER}/{self._file}"

    def write(self, text: str) -> str:
        """Returns the text with its secrets masked."""
        text = self._secrets.mask(text)
        if self._room > 0 and text.strip():
            self._room -= len(text)
            ending = "" if self._room > 0 else "\n[murmur] The log is full."
            self._folder.log(self._file, text.rstrip() + ending)
        return text

    async def follow(self, stream: Stream) -> AsyncIterator[str]:
        """Logs a stream to its end, and yields what it logs: whole lines, so that no read splits a secret."""
        decoder, held = codecs.getincrementaldecoder("utf-8")("replace"), ""
        with suppress(ConnectionError):
            while data := await stream.read():
                held += decoder.decode(data)
                end = held.rfind("\n") + 1
                if len(held) - end > LINE_CHARACTERS + self._secrets.longest:
                    held = self._secrets.mask(held)
                    end = max(0, len(held) - self._secrets.longest)
                if end:
                    text, held = held[:end], held[end:]
                    yield self.write(text)
        if held:
            yield self.write(held)
