"""The W3C header that links a task to the span that sent it."""

import re
from dataclasses import dataclass

_HEADER = re.compile(r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}(-[!-~]{0,200})?")


@dataclass(frozen=True)
class Traceparent:
    """The ids of a span and its trace, as a `traceparent` header carries them."""

    trace_id: str
    span_id: str

    @classmethod
    def parse(cls, header: str | None) -> "Traceparent | None":
        """Parses a header. Returns None for an invalid one, which the standard says to ignore."""
        match = _HEADER.fullmatch(header or "")
        if not match or (match[1] == "00" and match[4]):  # only later versions may be longer
            return None
        return cls(match[2], match[3])

    def __str__(self) -> str:
        return f"00-{self.trace_id}-{self.span_id}-01"
