"""How a task or a session ended."""

from dataclasses import dataclass
from typing import Literal

from murmur.a2a.tasks import State
from murmur.errors import MurError

Status = Literal["ok", "failed", "max_turns_reached", "budget_exhausted", "reopen_budget_exhausted", "canceled"]


@dataclass(frozen=True)
class Outcome:
    status: Status
    answer: str = ""  # after a failure, whatever the model had said
    error: MurError | None = None

    @property
    def problem(self) -> str | None:
        return self.error.message if self.error else None

    @property
    def state(self) -> State:
        """What an A2A caller is told."""
        return "completed" if self.status == "ok" else "canceled" if self.status == "canceled" else "failed"

    @property
    def result_text(self) -> str:
        """What `out/result.txt` holds."""
        if self.status == "ok":
            return self.answer
        return "\n\n".join(filter(None, [f"error: {self.problem or self.status}", self.answer]))
