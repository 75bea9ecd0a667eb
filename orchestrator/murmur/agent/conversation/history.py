"""Loads and saves the messages of earlier tasks, in memory for this session and on disk for later ones."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from murmur.agent.conversation.store import ContextKey, ConversationStore, StoredTask, thread_to
from murmur.agent.conversation.threads import Threads
from murmur.agent.transcript import with_missing_results
from murmur.drivers.messages import Message
from murmur.errors import MurError, Notice, Notify
from murmur.manifest.capsule import Capsule
from murmur.manifest.inference import ConversationRetention
from murmur.tasks.task import Task
from murmur.threads import in_thread


class Resumed(NamedTuple):
    """The stored conversation that `--resume` continues in the launch's own task."""

    key: ContextKey
    messages: Sequence[Message]


OpenStore = Callable[[str, ConversationRetention | None], ConversationStore]


def conversation_store(capsule: Capsule, open_store: OpenStore = ConversationStore) -> ConversationStore | None:
    context = capsule.manifest.context
    return open_store(context.record_store or capsule.manifest.name, context.retain) if context.record else None


class History:
    """Gives each task the messages that came before it, and saves the ones that it adds."""

    def __init__(
        self, store: ConversationStore | None, resumed: Resumed | None, notify: Notify, *, threaded: bool
    ) -> None:
        self.is_threaded = threaded
        self._store = store
        self._resumed = resumed
        self._notify = notify
        self._threads = Threads(notify)

    async def recall(self, task: Task) -> list[Message]:
        """The messages that a task starts from: those of a resumed conversation, or of its thread."""
        if self._resumed and not task.envelope:
            return list(self._resumed.messages)
        if not self.is_threaded:
            return []
        if in_memory := self._threads.recall(task):
            return in_memory
        stored = await in_thread(lambda: self._stored(task))
        answered = [each for each in stored if each.status == "ok"]
        return thread_to(answered[-1], stored) if answered else []

    def earlier(self, task: Task) -> list[Message]:
        """Every stored message of the task's context."""
        return [message for each in self._stored(task) if each.task_id != task.id for message in each.messages]

    def keep(self, task: Task, status: str, messages: list[Message], known: Sequence[Message], seeds: int) -> None:
        """Saves a task's messages.

        `known` is what the task started from: the recalled messages, followed by `seeds` seed messages.
        """
        if self.is_threaded and status == "ok":  # a failed task's messages could make the next one fail too
            self._threads.keep(task, messages)
        if not self._store:
            return
        if messages[: len(known)] != list(known):  # it was compacted
            known, seeds = [], 0
        recalled, seeded = known[: len(known) - seeds], known[len(known) - seeds :]
        after, added = recalled[-1].id if recalled else None, with_missing_results(messages[len(known) :])
        try:
            self._store.add(self._key(task), StoredTask(task.id, status, time.time(), after, added, seeded))
        except MurError as error:
            self._notify(Notice("warning", f"the conversation was not stored: {error.message}", error.hint))

    def _stored(self, task: Task) -> list[StoredTask]:
        try:
            return self._store.read(self._key(task)) if self._store else []
        except MurError as error:
            self._notify(Notice("warning", f"the task starts with no history: {error.message}", error.hint))
            return []

    def _key(self, task: Task) -> ContextKey:
        return self._resumed.key if self._resumed and not task.envelope else ContextKey(task.caller, task.context_id)
