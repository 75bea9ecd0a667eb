"""Records and replays the model of a member that is an external agent."""

from itertools import count

from murmur.agent.gateway.formats.contract import ModelRequest
from murmur.agent.gateway.sources import Position, ReplySource, take_reply
from murmur.drivers.messages import Reply
from murmur.errors import MurError
from murmur.rig.playback import Playback
from murmur.rig.recording import StoredMember, StoredReply, StoredTask
from murmur.tasks.task import Task


class AgentRecorder(ReplySource):
    """Adds each reply that the provider gives an agent to the recording."""

    def __init__(self, name: str, member: StoredMember, problems: list[MurError]) -> None:
        self._name = name
        self._member = member
        self._problems = problems

    async def begin_task(self, task: Task) -> None:
        self._member.tasks.append(StoredTask(message=task.text, replies=[]))

    def keep(self, request: ModelRequest, reply: Reply) -> None:
        position = Position.of(request.messages, has_tools=bool(request.prefix.tools))
        self._member.tasks[-1].replies.append(StoredReply.of(reply).model_copy(update=position._asdict()))

    def note_failure(self, reason: str) -> None:
        problem = f"nothing was recorded, since the model of {self._name} failed: {reason}"
        self._problems.append(MurError("E-RUN-007", problem))


class AgentPlayer(ReplySource):
    """Answers an agent from the recording. `now` is the member as its manifest describes it today."""

    is_offline = True

    def __init__(self, playback: Playback, now: StoredMember) -> None:
        self._playback = playback
        self._now = now
        self._unplayed: list[tuple[Position, StoredReply]] = []
        self._numbers = count()  # for the ids of calls

    async def begin_task(self, task: Task) -> None:
        replies = self._playback.take_task(self._now, task.text)
        self._unplayed = [(Position(each.depth, each.has_tools, each.opening, each.length), each) for each in replies]

    async def play(self, request: ModelRequest) -> Reply:
        if not (stored := take_reply(self._unplayed, request)):
            self._playback.run_out(is_needed=bool(request.prefix.tools))
        return stored.to_reply(next(self._numbers))
