"""What a queue does with a message: adds it to a task, answers a question, starts a task, or rejects it."""

from murmur.a2a.errors import Code, RpcError
from murmur.manifest.schema import Lifecycle
from murmur.tasks.queue import QueuedTask, TaskQueue
from murmur.tasks.task import IncomingMessage, TaskStatus

MAX_CANCELED_WAITING = 100
MAX_UNREAD_MESSAGES = 16  # for one task


def check_takes_message(status: TaskStatus, message: IncomingMessage) -> None:
    """Raises RpcError if the task that a message names has ended, or is in another context."""
    if status.is_final:
        raise RpcError(Code.UNSUPPORTED, f"the task has already ended as {status.state}; leave out taskId")
    if message.context_id not in (None, status.context_id):
        raise RpcError(Code.PARAMS, "contextId is not that of the task")


def check_cancelable(status: TaskStatus) -> None:
    if status.is_final:
        raise RpcError(Code.NOT_CANCELABLE, f"the task has already ended as {status.state}")


def deliver(queue: TaskQueue, message: IncomingMessage) -> TaskStatus | None:
    """Gives a message to the task that it adds to or answers. Returns None if it is for a new task.

    A task that the message names must have been found to be its caller's, and have passed `check_takes_message`.
    """
    queued = _addressed_task(queue, message)
    if not queued:
        return None
    (queue.answer if queued is queue.asking else queue.follow_up)(queued, message)
    return queued.status


def rejection_reason(queue: TaskQueue, lifecycle: Lifecycle, chain: tuple[str, ...]) -> str | None:
    """Says why a queue takes no new task now, or returns None."""
    capacity = 1 + (lifecycle.queue_depth if lifecycle.task_acceptance == "queue" else 0)
    if queue.id in chain:
        return "the calls form a cycle: this capsule is itself waiting for the sender"
    if len(queue.open) >= capacity or len(queue.waiting) >= capacity + MAX_CANCELED_WAITING:
        return "the queue is full" if capacity > 1 else "the capsule is busy, and takes one task at a time"
    return "the capsule is shutting down" if queue.is_closed else None


def _addressed_task(queue: TaskQueue, message: IncomingMessage) -> QueuedTask | None:
    asking = queue.asking
    if not message.task_id:
        # A capsule that delegates names the task when it means to reply.
        if not asking or asking.task.caller != message.envelope.caller or message.envelope.chain:
            return None
        return asking if message.context_id in (None, asking.task.context_id) else None
    queued = queue.open.get(message.task_id)
    if not queued or queued.is_ending:
        raise RpcError(Code.UNSUPPORTED, "the task is ending; leave out taskId")
    if queued is not asking and len(queued.unread) >= MAX_UNREAD_MESSAGES:
        raise RpcError(Code.UNSUPPORTED, f"the task has {MAX_UNREAD_MESSAGES} messages to read; send it again later")
    return queued
