"""Work that a server repeats for as long as it runs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import NoReturn

from murmur.errors import MurError
from murmur.serve.logs import log, log_error


async def repeat(work: Callable[[], Awaitable[object]], seconds: float) -> NoReturn:
    """Does some work after each pause of `seconds`, and logs its failures."""
    while True:
        await asyncio.sleep(seconds)
        try:
            await work()
        except MurError as error:
            log_error(error)
        except Exception as error:
            log("an internal error", logging.ERROR, error)
