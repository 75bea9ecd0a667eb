"""What a threaded capsule remembers of each context, for as long as its session lasts."""

from murmur.drivers.messages import Message
from murmur.errors import Notice, Notify
from murmur.tasks.task import Task

MAX_BYTES = 32 << 20  # of messages as JSON: some forty full context windows
MESSAGE_OVERHEAD = 512  # so that many small messages count too


class Threads:
    """The conversation of each context, in memory. Callers never share a context.

    Past `MAX_BYTES` in all, those that have been idle longest are dropped.
    """

    def __init__(self, notify: Notify) -> None:
        self._notify = notify
        self._threads: dict[tuple[str, str], tuple[list[Message], int]] = {}
        self._bytes = 0

    def recall(self, task: Task) -> list[Message]:
        messages, _ = self._threads.get((task.caller, task.context_id), ([], 0))
        return list(messages)

    def keep(self, task: Task, messages: list[Message]) -> None:
        key = (task.caller, task.context_id)
        size = sum(len(message.body.data) + MESSAGE_OVERHEAD for message in messages)
        self._bytes += size - self._threads.pop(key, ([], 0))[1]
        self._threads[key] = (messages, size)
        while self._bytes > MAX_BYTES:
            oldest = next(iter(self._threads))
            self._bytes -= self._threads.pop(oldest)[1]
            self._notify(Notice("note", f"the history of the context {oldest[1]} was dropped, to save memory"))
