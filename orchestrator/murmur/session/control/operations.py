"""What a running session can be asked for, by name.

An operation runs under the sandbox's `supervise`, so it is cancelled when the session ends. It may be asked for while
the sandbox still starts: wait for `sandbox.is_ready` if that matters. A MurError that it raises is raised in the
client, and does the session no harm.
"""

from collections.abc import Callable, Coroutine
from typing import Any

from murmur.session.control import policy
from murmur.session.control.messages import Message, Request
from murmur.session.control.terminal import run_terminal


async def wait_until_ready(request: Request) -> Message:
    """Returns once the sandbox is up, and its set-up is over."""
    await request.sandbox.is_ready.wait()
    return {}


OPERATIONS: dict[str, Callable[[Request], Coroutine[Any, Any, Message]]] = {
    "ready": wait_until_ready,
    "policy": policy.show_policy,
    "allow": policy.allow,
    "revoke": policy.revoke,
    "terminal": run_terminal,
}
