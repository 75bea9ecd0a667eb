"""Which replica of a server is starting sandboxes, so that an engine can mark them as that one's."""

from contextvars import ContextVar

current_replica: ContextVar[str | None] = ContextVar("current_replica", default=None)
