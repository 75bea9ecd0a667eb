"""Where a case's capsules get their replies: from the models themselves, perhaps recorded, or from a recording."""

import shlex
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from murmur.agent.conversation.prompt import system_prompt
from murmur.agent.gateway.sources import ReplySource
from murmur.drivers.builtin import open_driver
from murmur.drivers.messages import Driver, DriverError, Message, PromptPrefix, Reply
from murmur.errors import MurError, Notify
from murmur.manifest.capsule import Capsule, MissingVariableError
from murmur.manifest.providers import find_providers
from murmur.rig.agent_replies import AgentPlayer, AgentRecorder
from murmur.rig.playback import Playback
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
        """The model of a member that has our turn loop."""
        self._begin()
        if self.mode == "replay":
            return _ReplayDriver(capsule, self)
        with self._explaining_missing_key():
            driver = open_driver(capsule, notify)
        return _RecordingDriver(driver, capsule, self) if self.mode == "record" else driver

    def open_for_agent(self, capsule: Capsule, notify: Notify) -> ReplySource:
        """The model of a member that is an external agent."""
        self._begin()
        name, member = capsule.manifest.name, _agent_member(capsule)
        if self.mode == "replay":
            return AgentPlayer(self.playback(name), member)
        with self._explaining_missing_key():
            find_providers(capsule)
        if self.mode == "record":
            return AgentRecorder(name, self.recording.members.setdefault(name, member), self.problems)
        return ReplySource()

    def playback(self, name: str) -> Playback:
        def on_stale(why: str) -> MurError:
            self.problems.append(self.stale(why))
            return self.problems[-1]

        return Playback(name, self.recording.members.get(name), on_stale)

    def save(self) -> None:
        """Writes the recording, in record mode. If a model failed, the earlier recording is kept."""
        if self.mode == "record" and self.in_use and not self.problems:
            write_recording(self._path, self.recording)

    def stale(self, why: str) -> MurError:
        """Returns the error for a recording that no longer matches the rig."""
        return MurError("E-RIG-003", f"the recording {self._path} is stale: {why}", RECORD_AGAIN)

    def _begin(self) -> None:
        if self.mode == "replay" and not self.in_use:
            self.recording = read_recording(self._path)
            if self.recording.faults != self._faults:
                raise self.stale("the case's faults have changed")
        self.in_use = True

    @contextmanager
    def _explaining_missing_key(self) -> Iterator[None]:
        try:
            yield
        except MissingVariableError as error:
            if self._lacks_recording:
                error.hint = f"{self._path} would be replayed if it existed. To make it, {error.hint}, and use --record"
            raise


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
            recording.members[name] = _loop_member(self._capsule, prefix)
        tasks = recording.members[name].tasks
        if messages[-1].role == "user":
            tasks.append(StoredTask(message=messages[-1].text, replies=[]))
        return tasks[-1].replies


class _ReplayDriver:
    """Answers our turn loop from a recording."""

    def __init__(self, capsule: Capsule, models: Models) -> None:
        self.model = _written_model(capsule)
        self._capsule = capsule
        self._name = capsule.manifest.name
        self._playback = models.playback(self._name)
        self._replies: deque[StoredReply] = deque()
        self._summaries = deque(models.recording.summaries.get(self._name, ()))

    async def reply(self, prefix: PromptPrefix, messages: Sequence[Message]) -> Reply:
        if _asks_for_summary(messages):
            if not self._summaries:
                self._playback.raise_stale(
                    f"it has no more summaries for {self._name}, whose conversation is being compacted"
                )
            return self._summaries.popleft().to_reply(0)
        if messages[-1].role == "user":
            self._replies = deque(self._playback.take_task(_loop_member(self._capsule, prefix), messages[-1].text))
        if not self._replies:
            self._playback.run_out()
        return self._replies.popleft().to_reply(len(messages))

    async def close(self) -> None:
        pass


def _loop_member(capsule: Capsule, prefix: PromptPrefix) -> StoredMember:
    return StoredMember(model=_written_model(capsule), prompt=prefix.system, tools=tool_digests(prefix), tasks=[])


def _agent_member(capsule: Capsule) -> StoredMember:
    """What an external agent's replies depend on, of all that its manifest decides. Its own prompt changes daily."""
    agent, manifest = capsule.manifest.external_agent, capsule.manifest
    assert agent
    tools = {each.name: each.version for each in manifest.artifacts if each.runtime in ("tool", "skill")}
    tools |= {"send_message": ", ".join(sorted(peers))} if (peers := manifest.capabilities.network.peers) else {}
    line = shlex.join(agent.command or [agent.name, *agent.args])
    return StoredMember(
        agent=line, model=_written_model(capsule), prompt=system_prompt(capsule).text, tools=tools, tasks=[]
    )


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
