"""The calls that are under way in one sandbox. A call runs on between the requests that ask about it."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable

from murmur.errors import MurError
from murmur.sandbox.arguments import bad_argument
from murmur.sandbox.process import RunningCommand
from murmur.sandbox.remote import wire
from murmur.serve.sandboxes.pipes import SMALL_BYTES, Budget, Changed, Pipe

REMEMBERED = 64  # calls that are over, whose requests may yet come again


def no_such_call(call_id: str) -> MurError:
    return MurError("E-API-006", f"there is no call {call_id} in this sandbox", "it has ended, or was given up")


class Call:
    """One call: its work, its three streams and its result."""

    def __init__(self, call_id: str, budget: Budget, *, is_background: bool) -> None:
        self.id = call_id
        self.is_background = is_background
        self.changed = Changed()
        self.input, self.stdout, self.stderr = (Pipe(budget, self.changed) for _ in range(3))
        self.wanted_at = time.monotonic()
        self.is_started = False
        self.is_done = False
        self.is_released = False  # nobody follows it, and it runs on
        self.command: RunningCommand | None = None  # in the background
        self.exit: wire.CommandEnd | None = None
        self.left_out: dict[str, str] = {}
        self.error: wire.Failure | None = None
        self.task: asyncio.Task[None] | None = None
        self._offer: object = None

    @property
    def has_output(self) -> bool:
        """Whether its output must be read by itself, since it does not fit in its state."""
        outputs = self.stdout, self.stderr
        return any(each.start for each in outputs) or sum(each.size for each in outputs) > SMALL_BYTES

    @property
    def has_news(self) -> bool:
        return self.is_done or (bool(self.exit) if self.is_background else self.has_output)

    def state(self, trace: wire.TracePiece | None) -> wire.CallState:
        is_whole = self.is_done and not self.has_output
        return wire.CallState(
            id=self.id,
            done=self.is_done,
            has_output=self.has_output,
            stdout=self.stdout.peek() if is_whole else None,
            stderr=self.stderr.peek() if is_whole else None,
            exit=self.exit,
            left_out=self.left_out,
            error=self.error,
            trace=trace,
        )

    def mark_started(self) -> None:
        self.is_started = True
        self.changed.notify()

    async def offer_input(self, offset: int, data: bytes, seconds: float, *, is_last: bool) -> None:
        """Takes what there is room for in time. A later offer withdraws it, since its sender may have given it up."""
        self._offer = offer = object()
        self.changed.notify()
        if data or not is_last:
            await self.changed.until(lambda: self.input.room or self._offer is not offer, seconds)
        if self._offer is offer:
            taken = data[: max(self.input.end - offset, 0) + self.input.room]
            self.take_input(offset, taken, is_last=is_last and len(taken) == len(data))

    def take_input(self, offset: int, data: bytes, *, is_last: bool) -> None:
        """Adds the part of a piece that is new. Raises MurError if one before it is missing."""
        if self.input.is_closed or self.input.has_ended:
            return
        if offset > self.input.end:
            raise bad_argument("offset", f"{offset:,} is past the {self.input.end:,} bytes that have come")
        self.input.add(data[self.input.end - offset :])
        if is_last:
            self.input.finish()

    def close_pipes(self) -> None:
        for pipe in (self.input, self.stdout, self.stderr):
            pipe.close()


class Calls:
    """A sandbox's calls, by their ids. `explain` turns the exception of one into what its caller is told."""

    def __init__(self, explain: Callable[[Exception], wire.Failure]) -> None:
        self._explain = explain
        self._budget = Budget()
        self._open: dict[str, Call] = {}
        self._over: dict[str, Call | None] = {}  # None for one that was cancelled, perhaps before it came

    def begin(self, request: wire.AnyCall, work: Callable[[Call], Awaitable[None]]) -> Call:
        """Starts a call, unless it has been. Raises MurError."""
        if request.id in self._open or request.id in self._over:
            return self.find(request.id)
        if len(self._open) >= wire.MAX_CALLS:
            problem = f"the sandbox has {wire.MAX_CALLS} calls and connections open, which is the most"
            raise MurError("E-API-007", problem, "wait for some to end")
        is_background = isinstance(request, wire.Spawn | wire.Connect)
        call = Call(request.id or os.urandom(12).hex(), self._budget, is_background=is_background)
        if (data := getattr(request, "input", b"")) is not None:
            call.take_input(0, data, is_last=True)
        self._open[call.id] = call
        call.task = asyncio.create_task(self._run(call, work))
        call.task.add_done_callback(lambda _: self._end(call))
        return call

    def find(self, call_id: str) -> Call:
        """Raises MurError."""
        if not (call := self._open.get(call_id) or self._over.get(call_id)):
            raise no_such_call(call_id)
        call.wanted_at = time.monotonic()
        return call

    def note_answered(self, call: Call) -> None:
        """Frees the place of a call whose state, as it has just been given, holds all of it."""
        if call.is_done and not call.has_output and not call.is_background:
            self._retire(call.id, call)

    async def cancel(self, call_id: str) -> None:
        """Returns when the call has ended, and is in the trace."""
        if (call := self._open.get(call_id)) and call.task:
            self._cancel(call)
            await asyncio.wait([call.task])
        elif call_id not in self._over:
            self._retire(call_id, None)

    def release(self, call: Call) -> None:
        """Lets a background command run on with nobody to follow it. Any other call is cancelled."""
        if not call.command or call.is_done:
            self._cancel(call)
            return
        call.is_released = True
        call.stdout.close()
        call.stderr.close()

    def release_unwanted(self, wanted: list[str], seconds: float) -> None:
        """Releases the calls that are not among the `wanted`, and that nobody has asked about for so long."""
        now, named = time.monotonic(), set(wanted)
        for call in list(self._open.values()):
            if call.id in named:
                call.wanted_at = now
            elif now - call.wanted_at > seconds and not call.is_released:
                self.release(call)

    async def close(self) -> None:
        calls = list(self._open.values())
        for call in calls:
            self._cancel(call)
        self._over.clear()
        if tasks := [call.task for call in calls if call.task]:
            await asyncio.wait(tasks)

    def _cancel(self, call: Call) -> None:
        if call.task and not call.task.cancelling():
            call.task.cancel()
        call.close_pipes()
        self._retire(call.id, None)

    def _retire(self, call_id: str, call: Call | None) -> None:
        self._open.pop(call_id, None)
        self._over[call_id] = call
        if len(self._over) > REMEMBERED and (oldest := self._over.pop(next(iter(self._over)))):
            oldest.close_pipes()

    async def _run(self, call: Call, work: Callable[[Call], Awaitable[None]]) -> None:
        try:
            await work(call)
        except Exception as error:
            call.error = self._explain(error)

    def _end(self, call: Call) -> None:
        if call.task and call.task.cancelled():
            call.error = wire.Failure(code="E-API-002", message="the call was cancelled")
        call.is_done, call.command = True, None
        call.input.close()
        call.stdout.finish()
        call.stderr.finish()
        if call.is_released:
            self._retire(call.id, None)
