"""The stretch of time that a graph covers."""

import re
import time
from dataclasses import dataclass

from murmur.errors import MurError

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class Window:
    label: str
    start: int  # Unix seconds
    end: int

    @classmethod
    def ending_now(cls, text: str) -> "Window":
        label = text.strip().lower()
        match = re.fullmatch("0*([1-9][0-9]{0,8})([smhd])", label)
        if not match:
            hint = "write a number and a unit (s, m, h or d), such as 30m or 7d"
            raise MurError("E-TOP-001", f"--window {text!r} is not a length of time", hint)
        now = int(time.time())
        # To Tempo, a start of 0 means "only the latest data".
        return cls(label, max(1, now - int(match[1]) * _SECONDS_IN[match[2]]), now + 1)
