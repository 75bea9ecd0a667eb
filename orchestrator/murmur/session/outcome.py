"""How a task or a session ended."""

from dataclasses import dataclass

from murmur.a2a.tasks import State
from murmur.trace.recorder import ExitStatus


@dataclass(frozen=True)
class Outcome(ExitStatus):
    """How a task ended, and its answer."""

    answer: str = ""  # after a failure, whatever the model had said

    @classmethod
    def of(cls, ending: ExitStatus) -> "Outcome":
        return ending if isinstance(ending, cls) else cls(ending.status, error=ending.error)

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
