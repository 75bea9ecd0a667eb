"""Joins a session to the export of its spans."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from murmur.errors import Notify
from murmur.manifest.capsule import Capsule
from murmur.telemetry.endpoints import environment_endpoint, is_export_disabled, manifest_endpoint, sets_endpoint
from murmur.trace.writer import TRACE_FILE, Observer
from murmur.workspace.layout import LOGS_FOLDER, Layout


@asynccontextmanager
async def exporting(capsule: Capsule, layout: Layout, notify: Notify) -> AsyncIterator[list[Observer]]:
    """Gives the observers that export spans. Leave it after the sandbox is gone: it may wait for a collector."""
    is_named = sets_endpoint(capsule)
    endpoint = (
        None if is_export_disabled() else manifest_endpoint(capsule) if is_named else environment_endpoint(notify)
    )
    if not endpoint:
        yield []
        return

    from murmur.telemetry.live import LiveExport
    from murmur.telemetry.stack.autostart import autostart_for

    autostart = autostart_for(endpoint, notify) if is_named else None
    export = LiveExport(
        endpoint, layout.folder / TRACE_FILE, layout.folder / LOGS_FOLDER / "otel.log", autostart, notify
    )
    try:
        yield [export]
    finally:
        await export.close()
