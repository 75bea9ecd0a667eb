"""The one kind of error, and the one kind of remark, that a user sees."""

import errno
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from logging import Logger

    from murmur.progress import Work


class MurError(Exception):
    """A failure with a stable code, its cause and place in `message`, and its fix in `hint`."""

    def __init__(self, code: str, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint
        if hint:
            self.add_note(f"hint: {hint}")  # for a program's traceback

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets it cross to another process, as from a worker of a pool."""
        return MurError, (self.code, self.message, self.hint)


class MurErrors(MurError):  # noqa: N818
    """Several errors that were found together. To a caller that wants only one, it is the first."""

    def __init__(self, errors: list[MurError]) -> None:
        super().__init__(errors[0].code, errors[0].message, errors[0].hint)
        self.errors = errors


@dataclass(frozen=True)
class Notice:
    """Something to tell the user that stops nothing."""

    level: Literal["warning", "note", "progress"]
    message: str
    hint: str | None = None
    work: "Work | None" = None  # the long work that it announces; see `murmur.progress.working`


Notify = Callable[[Notice], None]


def log_notice(logger: "Logger", notice: Notice) -> None:
    """Tells a notice to a program that uses us as a library."""
    text = f"{notice.message} ({notice.hint})" if notice.hint else notice.message
    (logger.warning if notice.level == "warning" else logger.info)(text)


def io_error(error: OSError, doing: str, hint: str | None = None) -> MurError:
    """`doing` completes "cannot ...", and names the file."""
    if isinstance(error, FileNotFoundError):
        return MurError("E-IO-001", f"cannot {doing}: not found", hint)
    if isinstance(error, PermissionError):
        return MurError("E-IO-002", f"cannot {doing}: permission denied", "check its owner and its mode")
    return MurError("E-IO-003", f"cannot {doing}: {(error.strerror or str(error)).lower()}", os_hint(error))


def os_hint(error: OSError) -> str | None:
    """The fix for an error that comes from a limit of this process, whatever it was doing."""
    return "raise the limit with `ulimit -n`: each sandbox holds about ten" if error.errno == errno.EMFILE else None
