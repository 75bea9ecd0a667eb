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
    """A case that has no recording to replay is live."""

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
            return _Player(capsule, self)
        try:
            driver = open_driver(capsule, notify)
        except MissingVariableError as error:
            if self._lacks_recording:
                error.hint = f"{self._path} would be replayed if it existed. To make it, {error.hint}, and use --record"
            raise
        return _Recorder(driver, capsule, self) if self.mode == "record" else driver

    def save(self) -> None:
        """A run in which a model failed does not replace what is there."""
        if self.mode == "record" and self.in_use and not self.problems:
            write_recording(self._path, self.recording)

    def stale(self, why: str) -> MurError:
        return MurError("E-RIG-003", f"the recording {self._path} is stale: {why}", RECORD_AGAIN)


class _Recorder:
    def __init__(self, driver: Driver, capsule: Capsule, models: Models) -> None:
        self.model = driver.model
        self._driver = driver
        self._capsule = capsule
        self._models = models

    async def reply(self, brief: PromptPrefix, messages: Sequence[Message]) -> Reply:
        name = self._capsule.manifest.name
        replies = self._place_for(name, brief, messages)
        try:
            reply = await self._driver.reply(brief, messages)
        except DriverError as error:
            problem = f"nothing was recorded, since the model of {name} failed: {error.message}"
            self._models.problems.append(MurError(error.code, problem, error.hint))
            raise
        replies.append(StoredReply.of(reply))
        return reply

    async def close(self) -> None:
        await self._driver.close()

    def _place_for(self, name: str, brief: PromptPrefix, messages: Sequence[Message]) -> list[StoredReply]:
        recording = self._models.recording
        if _asks_for_summary(messages):
            return recording.summaries.setdefault(name, [])
        if name not in recording.members:
            model, tools = _written_model(self._capsule), tool_digests(brief)
            recording.members[name] = StoredMember(model=model, prompt=brief.system, tools=tools, tasks=[])
        tasks = recording.members[name].tasks
        if messages[-1].role == "user":
            tasks.append(StoredTask(message=messages[-1].text, replies=[]))
        return tasks[-1].replies


class _Player:
    """Finds a task by its message, since callers that run at once may arrive in any order."""

    def __init__(self, capsule: Capsule, models: Models) -> None:
        self.model = _written_model(capsule)
        self._name = capsule.manifest.name
        self._models = models
        self._stored = models.recording.members.get(self._name)
        self._unplayed = list(self._stored.tasks) if self._stored else []
        self._replies: deque[StoredReply] = deque()
        self._summaries = deque(models.recording.summaries.get(self._name, ()))

    async def reply(self, brief: PromptPrefix, messages: Sequence[Message]) -> Reply:
        if _asks_for_summary(messages):
            if not self._summaries:
                self._give_up(f"it has no more summaries for {self._name}, whose conversation is being compacted")
            return self._summaries.popleft().played(0)
        if messages[-1].role == "user":
            self._begin_task(brief, messages[-1].text)
        if not self._replies:
            self._give_up(f"it has no more replies for {self._name}")
        return self._replies.popleft().played(len(messages))

    async def close(self) -> None:
        pass

    def _begin_task(self, brief: PromptPrefix, message: str) -> None:
        if not self._stored:
            self._give_up(f"it has no replies for {self._name}")
        if changes := list(self._changes(self._stored, brief)):
            self._give_up("\n".join(changes))
        task = next((task for task in self._unplayed if task.message == message), None)
        if not task:
            self._give_up(f"{self._name} was sent a message that it does not hold: {shorten(message, 200)!r}")
        self._unplayed.remove(task)
        self._replies = deque(task.replies)

    def _changes(self, stored: StoredMember, brief: PromptPrefix) -> Iterator[str]:
        if stored.model != self.model:
            yield f"the model of {self._name} was {stored.model}, and is {self.model}"
        then, now = stored.tools, tool_digests(brief)
        for tool in sorted(then | now):
            if then.get(tool) != now.get(tool):
                change = "is new" if tool not in then else "is gone" if tool not in now else "has changed"
                yield f"the tool {tool} of {self._name} {change}"
        if stored.prompt != brief.system:
            yield f"the prompt of {self._name} has changed:"
            yield from list(difflib.unified_diff(stored.prompt.split("\n"), brief.system.split("\n"), n=0))[3:]

    def _give_up(self, why: str) -> NoReturn:
        """The case must hear of it too, since a caller may well get over one failed call."""
        error = self._models.stale(why)
        self._models.problems.append(error)
        raise DriverError(error.message, error.hint)


def _asks_for_summary(messages: Sequence[Message]) -> bool:
    """The request of `murmur-hook-compact`. It is no task: it has a prompt of its own, and quotes tools' output."""
    text = messages[0].text
    return len(messages) == 1 and text.startswith("<transcript>\n") and "\n</transcript>\n" in text


def _written_model(capsule: Capsule) -> str:
    """With no variable expanded, since a replay must need none."""
    return (capsule.manifest.inference and capsule.manifest.inference.model) or ""


def _faults(case: Case) -> dict[str, str]:
    words = {name: [each.slow and "slow", each.fault] for name, each in case.given.items()}
    return {name: ", ".join(map(str, filter(None, each))) for name, each in words.items() if any(each)}
