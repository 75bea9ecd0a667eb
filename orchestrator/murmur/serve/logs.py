"""The server's log: one JSON object on each line of stderr, which includes the messages of libraries."""

import json
import logging
from datetime import UTC, datetime

from murmur.errors import MurError, Notice, Notify

_logger = logging.getLogger("murmur.serve")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
            "exception": record.exc_info and self.formatException(record.exc_info),
        }
        return json.dumps({name: value for name, value in line.items() if value not in (None, "")})


def start_logging() -> None:
    """Sends all of the process's logging and warnings to stderr, as JSON lines."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Json())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    _logger.setLevel(logging.INFO)


def log(message: str, level: int = logging.INFO, error: BaseException | None = None, **fields: object) -> None:
    _logger.log(level, message, exc_info=error, extra={"fields": fields})


def log_error(error: MurError, **fields: object) -> None:
    log(error.message, logging.ERROR, None, code=error.code, hint=error.hint, **fields)


def notifier(**fields: str) -> Notify:
    """Returns a `Notify` that logs each notice with these fields, and skips progress notices."""

    def notify(notice: Notice) -> None:
        if notice.level != "progress":
            level = logging.WARNING if notice.level == "warning" else logging.INFO
            log(notice.message, level, None, hint=notice.hint, **fields)

    return notify
