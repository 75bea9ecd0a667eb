"""The log of a hook or a server, which it cannot use to fill the disk."""

from murmur.drivers.messages import tool_name
from murmur.session.layout import LOGS_FOLDER
from murmur.session.session import Session

MAX_CHARACTERS = 4 << 20


class ProgramLog:
    def __init__(self, session: Session, name: str) -> None:
        self._session = session
        self._file = f"{tool_name(name)}.log"
        self._room = MAX_CHARACTERS
        self.name = f"{LOGS_FOLDER}/{self._file}"

    def write(self, text: str) -> None:
        if self._room > 0 and text.strip():
            self._room -= len(text)
            ending = "" if self._room > 0 else "\n[murmur] The log is full."
            self._session.folder.log(self._file, self._session.secrets.mask(text.rstrip()) + ending)
