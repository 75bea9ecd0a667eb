"""Where a case's capsules get their replies: from the models themselves, perhaps recorded, or from a recording."""

import difflib
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NoReturn

from murmur.drivers.builtin import open_driver
from murmur.drivers.messages import Driver, DriverError, Message, PromptPrefix, Reply
from murmur.errors import MurError, Notify
from murmur.manifest.capsule import Capsule, MissingVariableError
from murmur.rig.recording import (
    FORMAT,
    RECORD_AGAIN,
    Recording,
    StoredMember,
    StoredReply,
    StoredTask,
    read_recording,
    tool_digests,
    write_recording,
)
from murmur.rig.schema import Case
from murmur.text import shorten

Mode = Literal["replay", "record", "live"]


class Models:
    """Opens the drivers of one case's capsules: live, recording or replaying, as `mode` says.

    A case that has no recording to replay runs live.
    """

    def __init__(self, path: Path, case: Case, mode: Mode) -> None:
        self._lacks_recording = mode == "replay" and not path.exists()
        self.mode: Mode = "live" if self._lacks_recording else mode
        self.in_use = False  # it never is, if every capsule is scripted
        self.problems: list[MurError] = []
        self.recording = Recording(format=FORMAT, faults=_faults(case), members={})
        self._path = path
        self._faults = self.recording.faults

    def open(self, capsule: Capsule, notify: Notify) -> Driver:
        if self.mode == "replay" and not self.in_use:
            self.recording = read_recording(self._path)
            if self.recording.faults != self._faults:
                raise self.stale("the case's faults have changed")
        self.in_use = True
        if self.mode == "replay":
            return _ReplayDriver(capsule, self)
        try:
            driver = open_driver(capsule, notify)
        except MissingVariableError as error:
            if self._lacks_recording:
                error.hint = f"{self._path} would be replayed if it existed. To make it, {error.hint}, and use --record"
            raise
        return _RecordingDriver(driver, capsule, self) if self.mode == "record" else driver

    def save(self) -> None:
        """Writes the recording, in record mode. If a model failed, the earlier recording is kept."""
        if self.mode == "record" and self.in_use and not self.problems:
            write_recording(self._path, self.recording)

    def stale(self, why: str) -> MurError:
        """Returns the error for a recording that no longer matches the rig."""
        return MurError("E-RIG-003", f"the recording {self._path} is stale: {why}", RECORD_AGAIN)


class _RecordingDriver:
    """Passes each request to a real driver, and adds its reply to the recording."""

    def __init__(self, driver: Driver, capsule: Capsule, models: Models) -> None:
        self.model = driver.model
        self._driver = driver
        self._capsule = capsule
        self._models = models

    async def reply(self, prefix: PromptPrefix, messages: Sequence[Message]) -> Reply:
        name = self._capsule.manifest.name
        replies = self._reply_list(name, prefix, messages)
        try:
            reply = await self._driver.reply(prefix, messages)
        except DriverError as error:
            problem = f"nothing was recorded, since the model of {name} failed: {error.message}"
            self._models.problems.append(MurError(error.code, problem, error.hint))
            raise
        replies.append(StoredReply.of(reply))
        return reply

    async def close(self) -> None:
        await self._driver.close()

    def _reply_list(self, name: str, prefix: PromptPrefix, messages: Sequence[Message]) -> list[StoredReply]:
        recording = self._models.recording
        if _asks_for_summary(messages):
            return recording.summaries.setdefault(name, [])
        if name not in recording.members:
            model, tools = _written_model(self._capsule), tool_digests(prefix)
            recording.members[name] = StoredMember(model=model, prompt=prefix.system, tools=tools, tasks=[])
        tasks = recording.members[name].tasks
        if messages[-1].role == "user":
            tasks.append(StoredTask(message=messages[-1].text, replies=[]))
        return tasks[-1].replies


class _ReplayDriver:
    """Answers from a recording. It finds a task by its message, since concurrent callers may arrive in any order."""

    def __init__(self, capsule: Capsule, models: Models) -> None:
        self.model = _written_model(capsule)
        self._name = capsule.manifest.name
        self._models = models
        self._stored = models.recording.members.get(self._name)
        self._unplayed = list(self._stored.tasks) if self._stored else []
        self._replies: deque[StoredReply] = deque()
        self._summaries = deque(models.recording.summaries.get(self._name, ()))

    async def reply(self, prefix: PromptPrefix, messages: Sequence[Message]) -> Reply:
        if _asks_for_summary(messages):
            if not self._summaries:
                self._raise_stale(f"it has no more summaries for {self._name}, whose conversation is being compacted")
            return self._summaries.popleft().to_reply(0)
        if messages[-1].role == "user":
            self._begin_task(prefix, messages[-1].text)
        if not self._replies:
            self._raise_stale(f"it has no more replies for {self._name}")
        return self._replies.popleft().to_reply(len(messages))

    async def close(self) -> None:
        pass

    def _begin_task(self, prefix: PromptPrefix, message: str) -> None:
        if not self._stored:
            self._raise_stale(f"it has no replies for {self._name}")
        if changes := list(self._changes(self._stored, prefix)):
            self._raise_stale("\n".join(changes))
        task = next((task for task in self._unplayed if task.message == message), None)
        if not task:
            self._raise_stale(f"{self._name} was sent a message that it does not hold: {shorten(message, 200)!r}")
        self._unplayed.remove(task)
        self._replies = deque(task.replies)

    def _changes(self, stored: StoredMember, prefix: PromptPrefix) -> Iterator[str]:
        if stored.model != self.model:
            yield f"the model of {self._name} was {stored.model}, and is {self.model}"
        then, now = stored.tools, tool_digests(prefix)
        for tool in sorted(then | now):
            if then.get(tool) != now.get(tool):
                change = "is new" if tool not in then else "is gone" if tool not in now else "has changed"
                yield f"the tool {tool} of {self._name} {change}"
        if stored.prompt != prefix.system:
            yield f"the prompt of {self._name} has changed:"
            yield from list(difflib.unified_diff(stored.prompt.split("\n"), prefix.system.split("\n"), n=0))[3:]

    def _raise_stale(self, why: str) -> NoReturn:
        """Fails the model call, and the case too, since the member's caller may recover from one failed call."""
        error = self._models.stale(why)
        self._models.problems.append(error)
        raise DriverError(error.message, error.hint)


def _asks_for_summary(messages: Sequence[Message]) -> bool:
    """Whether this request comes from `murmur-hook-compact`. Such a request has its own prompt, and is not a task."""
    text = messages[0].text
    return len(messages) == 1 and text.startswith("<transcript>\n") and "\n</transcript>\n" in text


def _written_model(capsule: Capsule) -> str:
    """Returns the model's name as the manifest writes it. Variables are not expanded, since a replay must need none."""
    return (capsule.manifest.inference and capsule.manifest.inference.model) or ""


def _faults(case: Case) -> dict[str, str]:
    words = {name: [each.slow and "slow", each.fault] for name, each in case.given.items()}
    return {name: ", ".join(map(str, filter(None, each))) for name, each in words.items() if any(each)}
