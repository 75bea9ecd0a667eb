"""The detached process that starts the stack for a run, and sends the sessions that could not wait."""

import sys
import time

from murmur.errors import MurError, Notice
from murmur.telemetry.stack.control import bring_up
from murmur.telemetry.stack.plan import plan_stack


def _log(notice: Notice) -> None:
    if notice.level != "progress":
        print(time.strftime("%Y-%m-%dT%H:%M:%S%z"), notice.message, flush=True)


if __name__ == "__main__":
    try:
        bring_up(plan_stack(_log), _log)
    except MurError as error:
        _log(Notice("warning", f"error[{error.code}]: {error.message}"))
        sys.exit(1)
