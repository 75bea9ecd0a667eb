"""Checks that a Pod's network is closed: the Pod must fail to reach a canary port that we open for it.

Many clusters accept a NetworkPolicy and do not enforce it, and nothing in their API says so.
"""

import os
import socket

from murmur.errors import MurError
from murmur.network.streams import Dial

VARIABLE = "MURMUR_POD_IP"
ATTEMPTS = 3  # so that one lost packet does not pass for a closed network


def own_address() -> str | None:
    """The IP address of the Pod that `mur` runs in. None outside a cluster, where no Pod could reach us anyway."""
    return os.environ.get(VARIABLE) or None


async def check_closed(address: str, dial: Dial) -> None:
    """Raises MurError if the sandbox, connecting with `dial`, reaches a port on our `address`."""
    try:
        canary = socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except OSError as error:
        raise MurError("E-ENG-003", f"cannot listen on {VARIABLE} {address}: {error.strerror}") from None
    with canary:
        for _ in range(ATTEMPTS):
            try:
                (await dial(address, canary.getsockname()[1])).close()
            except OSError:
                continue
            message = "the Pod reached our canary port, so its network is open and the session is refused"
            hint = "turn the network lock on, or use a network plugin that enforces NetworkPolicy"
            raise MurError("E-CAP-003", message, hint)
