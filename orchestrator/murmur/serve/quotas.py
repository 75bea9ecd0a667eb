"""A caller's quotas, counted over all replicas: sessions at once, and model tokens a day."""

import time
from collections import Counter
from datetime import UTC, datetime
from functools import partial

from sqlalchemy import Connection

from murmur.errors import MurError
from murmur.serve.callers import Callers
from murmur.serve.refusals import Refusal
from murmur.serve.state import sessions, usage
from murmur.serve.state.database import Database
from murmur.serve.state.pending import PendingWrites
from murmur.serve.state.sessions import SessionKey
from murmur.serve.tokens import Caller
from murmur.trace import events

DAY_SECONDS = 24 * 3600
RETRY_SECONDS = 5  # nobody knows when a session will end


def today() -> int:
    return int(time.time() // DAY_SECONDS)


class Quotas:
    """Counts what callers use on this replica, and checks their totals."""

    def __init__(self, callers: Callers, database: Database, writes: PendingWrites, replica_id: str) -> None:
        self._callers = callers
        self._database = database
        self._writes = writes
        self._replica_id = replica_id
        self._day = today()
        self._here: Counter[str] = Counter()  # each caller's tokens on this day
        self._elsewhere: dict[str, int] = {}  # the same on the other replicas, when it was last read

    def check(self, connection: Connection, key: SessionKey, *, uses_model: bool = True) -> None:
        """Raises Refusal if a caller may not give work to this session. The transaction must hold the caller's lock.

        A session with no task does not count: it ends when its place is needed. See `surplus`.
        """
        caller = self._callers.named(key.caller)
        if caller.daily_tokens is not None and uses_model:
            self._read_elsewhere(connection, caller.name, self._current_day())
            if refusal := self._tokens_refusal(caller):
                raise refusal
        if caller.sessions == 0:
            raise Refusal(403, "this token may start no session (sessions=0); ask the operator")
        if caller.sessions is not None:
            held = sessions.of_caller(connection, caller.name, self._replica_id)
            if sum(is_busy for each, is_busy in held.items() if each != key) >= caller.sessions:
                problem = f"this token is at its quota of sessions at once (sessions={caller.sessions})"
                raise Refusal(429, f"{problem}; try again when one of its tasks or sandboxes has ended", RETRY_SECONDS)

    def surplus(self, connection: Connection, name: str) -> list[SessionKey]:
        """A caller's idle sessions that its quota has no place for."""
        held = list(sessions.of_caller(connection, name, self._replica_id).items())
        return [key for key, is_busy in held[self._callers.named(name).sessions :] if not is_busy]

    def count_tokens(self, name: str, event: events.Event) -> None:
        """Counts an event of one of a caller's sessions, if that is a model call."""
        if not isinstance(event, events.Inference):
            return
        day = self._current_day()
        self._here[name] += max(event.input_tokens, 0) + max(event.output_tokens, 0)
        self._writes.add(("usage", name, day), partial(self._database.write, self._save, name, day, self._here[name]))

    def tokens_error(self, name: str) -> MurError | None:
        """The error that stops a running task, if its caller has no tokens left."""
        refusal = self._tokens_refusal(self._callers.named(name))
        return MurError("E-RUN-011", str(refusal)) if refusal else None

    def _tokens_refusal(self, caller: Caller) -> Refusal | None:
        renewed = (self._current_day() + 1) * DAY_SECONDS
        used = self._here[caller.name] + self._elsewhere.get(caller.name, 0)
        if caller.daily_tokens is None or used < caller.daily_tokens:
            return None
        problem = (
            f"this token has used {used:,} model tokens today, and its quota is daily-tokens={caller.daily_tokens}"
        )
        when = f"{datetime.fromtimestamp(renewed, UTC):%Y-%m-%dT%H:%M:%SZ}"
        return Refusal(429, f"{problem}; try again at {when}", round(renewed - time.time()) + 1)

    def _save(self, connection: Connection, name: str, day: int, tokens: int) -> None:
        usage.save(connection, name, day, self._replica_id, tokens)
        if self._callers.named(name).daily_tokens is not None:
            self._read_elsewhere(connection, name, day)

    def _read_elsewhere(self, connection: Connection, name: str, day: int) -> None:
        tokens = usage.on_others(connection, name, day, self._replica_id)
        if day == self._day:
            self._elsewhere[name] = tokens

    def _current_day(self) -> int:
        if self._day != (day := today()):
            self._day, self._here, self._elsewhere = day, Counter(), {}
        return day
