"""Reads a pipe that may have no writer, on which a plain `open` would wait for ever."""

import os
import selectors
import time

WRITER_SECONDS = 2  # for a writer that was started along with the reader
_POLL_SECONDS = 0.02


class PipeError(Exception):
    """A pipe has no writer, or one that does not finish."""


def read_pipe(fd: int, limit: int, seconds: float | None = None) -> bytes:
    """Reads up to `limit` bytes from a pipe that was opened with O_NONBLOCK, until its writer closes it.

    Raises PipeError if no writer comes, or if one is still there after `seconds` and has not ended a line.
    """
    data, began, has_writer = bytearray(), time.monotonic(), False
    with selectors.PollSelector() as selector:
        selector.register(fd, selectors.EVENT_READ)
        while len(data) < limit:
            waited = time.monotonic() - began
            if seconds is not None and waited > seconds:
                if data.endswith(b"\n"):
                    break
                raise PipeError(f"it is a pipe whose writer did not finish in {seconds:g} s")
            try:
                piece = os.read(fd, limit - len(data))
            except BlockingIOError:
                has_writer = True
                selector.select(_POLL_SECONDS)
                continue
            if piece:
                has_writer = True
                data += piece
            elif has_writer:
                break
            elif waited > WRITER_SECONDS:
                raise PipeError("it is a pipe that nothing writes to")
            else:
                time.sleep(_POLL_SECONDS)
    return bytes(data)
