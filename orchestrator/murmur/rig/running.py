"""Starts a rig's members together, and ends them together, whatever happens."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass

from murmur.errors import MurError
from murmur.rig.endpoints import assign_endpoints
from murmur.rig.member import RunningMember, RunOptions
from murmur.rig.plan import RigPlan
from murmur.threads import wait_uninterrupted


@dataclass(frozen=True)
class RunningRig:
    members: Mapping[str, RunningMember]  # without the dead
    addresses: Mapping[str, str]

    async def until_one_ends(self) -> None:
        """Raises MurError if that one failed."""
        await asyncio.wait([member.life for member in self.members.values()], return_when=asyncio.FIRST_COMPLETED)
        for member in self.members.values():
            if member.life.done() and (failure := member.failure("has ended")):
                raise failure


@asynccontextmanager
async def running(plan: RigPlan, staging: RunOptions) -> AsyncIterator[RunningRig]:
    """Entered when every member is ready. When it is left, no sandbox or program of the rig remains."""
    dead = {name for name, condition in staging.given.items() if condition.fault == "dead"}
    with ExitStack() as ports:
        wired, launching = assign_endpoints(plan.file.members, dead, staging.owner_token, ports), asyncio.Lock()
        members = {
            name: RunningMember(name, plan, staging, wired[name], launching) for name in wired if name not in dead
        }
        try:
            await _until_ready(list(members.values()))
            yield RunningRig(members, {name: wires.address for name, wires in wired.items()})
        finally:
            await _stop(members.values())


async def _until_ready(members: list[RunningMember]) -> None:
    while starting := [member.ready for member in members if not member.ready.done()]:
        await asyncio.wait([*starting, *(member.life for member in members)], return_when=asyncio.FIRST_COMPLETED)
        for member in members:
            if member.life.done():
                raise member.failure("did not start") or MurError("E-RIG-001", f"{member.name} was stopped")


async def _stop(members: Iterable[RunningMember]) -> None:
    """An interruption that comes now is put off until they have all ended."""
    members = list(members)
    for member in members:
        member.stop()
    try:
        await wait_uninterrupted(*(member.life for member in members))
    finally:
        for member in members:
            member.failure("has ended")  # a MurError is in its trace by now
