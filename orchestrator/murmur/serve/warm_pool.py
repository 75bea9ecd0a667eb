"""One capsule's warm sandboxes: sessions that are started before anyone asks, and each given to one context."""

from pathlib import Path

from murmur.sandbox import warm
from murmur.serve.context import Context
from murmur.serve.logs import notifier
from murmur.workspace.retention import remove_session


class WarmPool(warm.WarmPool[Context]):
    """Keeps contexts of one capsule started and unassigned, so that a message need not wait for a sandbox."""

    def on_context_end(self, context: Context) -> None:
        self.on_end(context)


def sweep_unused(sessions: Path) -> None:
    """Removes the folders of warm sandboxes that a server left when it was killed."""
    for folder in warm.abandoned_sessions(sessions):
        remove_session(folder, notifier())
