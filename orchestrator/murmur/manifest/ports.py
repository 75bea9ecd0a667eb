"""An entry of `sandbox.ports`, or a `-p`: which port of the host leads to which of the sandbox."""

import re
from typing import NamedTuple

PORT_FORMS = 'write 3000, or "8080:3000" with the host\'s port first, where 0 takes any free one'
MAX_PORT = 65535


class PortMapping(NamedTuple):
    """A port of the sandbox, and the port on the host's loopback at which it is published."""

    host: int  # 0 takes any free one
    inside: int

    def __str__(self) -> str:
        return f"{self.host}:{self.inside}"


def parse_port(text: str) -> PortMapping:
    """Raises ValueError, whose message goes on from the text."""
    if not (match := re.fullmatch(r"(?:([0-9]{1,9}):)?([0-9]{1,9})", text)):
        has_address = re.fullmatch(r".*[.:a-z].*:[0-9]+:[0-9]+", text)
        raise ValueError("names an address, but a port is always on 127.0.0.1" if has_address else "is not a port")
    mapping = PortMapping(int(match[1] or match[2]), int(match[2]))
    if not mapping.inside or max(mapping) > MAX_PORT:
        raise ValueError(f"is not a port: those go from 1 to {MAX_PORT}")
    return mapping
