"""Keeps a second lone server from hosting a capsule, since each would take the other's tasks for lost."""

from contextlib import ExitStack
from urllib.parse import quote

from murmur.disk import lock_folder
from murmur.errors import MurError, io_error
from murmur.serve.state.database import state_folder
from murmur.serve.state.importing import IN_USE_HINT


def lock_capsule(stack: ExitStack, capsule: str) -> None:
    """Holds a capsule's lock until `stack` closes. Raises MurError if another server has it."""
    folder = state_folder() / f"{quote(capsule, safe='')}.lock"
    try:
        folder.mkdir(exist_ok=True)
        stack.enter_context(lock_folder(folder, wait=False))
    except BlockingIOError:
        raise MurError("E-IO-003", f"another server is hosting {capsule}", IN_USE_HINT) from None
    except OSError as error:
        raise io_error(error, f"lock {folder}") from None
