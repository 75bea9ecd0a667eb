"""The stretch of time that a graph covers."""

import time
from dataclasses import dataclass

from murmur.ages import AGE_FORM, parse_age
from murmur.errors import MurError


@dataclass(frozen=True)
class Window:
    """The period that a graph covers, with the age that the user typed as its label."""

    label: str
    start: int  # Unix seconds
    end: int

    @classmethod
    def ending_now(cls, text: str) -> "Window":
        if not (seconds := parse_age(text)):
            raise MurError("E-TOP-001", f"--window {text!r} is not an age", AGE_FORM)
        now = int(time.time())
        # To Tempo, a start of 0 means "only the latest data".
        return cls(text.strip().lower(), max(1, now - seconds), now + 1)
