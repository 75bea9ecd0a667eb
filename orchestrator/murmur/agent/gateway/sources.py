"""Where the gateway's replies come from: a provider, a script, or a recording."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from murmur.agent.gateway.formats.contract import ModelRequest
from murmur.drivers.builtin import open_driver
from murmur.drivers.messages import Body, Driver, DriverError, Message, Reply, Text
from murmur.errors import Notify
from murmur.manifest.capsule import Capsule
from murmur.tasks.task import Task

T = TypeVar("T")


class ReplySource:
    """Answers the gateway's requests, or watches a provider do so. This base class leaves all to the provider."""

    is_offline = False  # if so, `play` answers, and no key is needed

    async def begin_task(self, task: Task) -> None:
        """Is told of a task before its agent starts. A DriverError fails it."""

    async def play(self, request: ModelRequest) -> Reply:
        """The reply to a request, if this source is offline. Raises DriverError."""
        raise DriverError("there is no reply but the provider's")

    def keep(self, request: ModelRequest, reply: Reply) -> None:
        """Is given each whole reply of the provider."""

    def note_failure(self, reason: str) -> None:
        """Is told that a task has ended on a request that the provider failed."""


class DriverReplies(ReplySource):
    """Answers from a driver that needs no provider, such as a script."""

    is_offline = True

    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    async def play(self, request: ModelRequest) -> Reply:
        return await self._driver.reply(request.prefix, request.messages)


def reply_source(capsule: Capsule, notify: Notify) -> ReplySource:
    """The source that a manifest asks for: its script, or else its provider."""
    inference = capsule.manifest.inference
    return DriverReplies(open_driver(capsule, notify)) if inference and inference.is_scripted else ReplySource()


class Position(NamedTuple):
    """Where a request stands among an agent's conversations, which is how a replay finds its reply.

    The requests themselves differ from run to run: they hold dates, paths and the output of commands. Their order may
    too, since sub-agents work at the same time.
    """

    depth: int  # how many replies its conversation holds so far
    has_tools: bool  # a request for a title or a summary has none
    opening: str  # a hash of the last text that the user's side wrote before the first reply
    length: int  # its messages. A sub-agent may begin with a copy of its parent's conversation, and differ only in this

    @classmethod
    def of(cls, messages: Sequence[Message], *, has_tools: bool) -> "Position":
        roles = [message.role for message in messages]
        before = messages[: roles.index("assistant")] if "assistant" in roles else messages
        texts = [
            block.text for each in before if each.role == "user" for block in each.content if isinstance(block, Text)
        ]
        return cls(roles.count("assistant"), has_tools, Body.of_json(texts[-1:]).sha[:12], len(messages))

    def distance(self, other: "Position") -> tuple[bool, int]:
        return self.opening != other.opening, abs(self.length - other.length)


def take_reply(unplayed: list[tuple[Position, T]], request: ModelRequest) -> T | None:
    """Removes and returns the recorded reply that suits a request best, if any is at the same depth."""
    wanted = Position.of(request.messages, has_tools=bool(request.prefix.tools))
    near = [index for index, (position, _) in enumerate(unplayed) if position[:2] == wanted[:2]]
    best = min(near, key=lambda index: wanted.distance(unplayed[index][0]), default=None)
    return None if best is None else unplayed.pop(best)[1]
