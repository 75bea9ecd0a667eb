"""How a task or a session ended."""

from dataclasses import dataclass

from murmur.tasks.task import State
from murmur.trace.recorder import ExitStatus


@dataclass(frozen=True)
class Outcome(ExitStatus):
    """How a task ended, and its answer."""

    answer: str = ""  # after a failure, whatever the model had said

    @classmethod
    def of(cls, exit_status: ExitStatus) -> "Outcome":
        return exit_status if isinstance(exit_status, cls) else cls(exit_status.status, error=exit_status.error)

    @property
    def state(self) -> State:
        """The A2A state that this outcome is reported as."""
        return "completed" if self.status == "ok" else "canceled" if self.status == "canceled" else "failed"

    @property
    def result_text(self) -> str:
        """The text of `out/result.txt`: the answer, after the error if there was one."""
        if self.status == "ok":
            return self.answer
        return "\n\n".join(filter(None, [f"error: {self.problem or self.status}", self.answer]))
