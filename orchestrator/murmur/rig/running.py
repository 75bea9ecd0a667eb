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
    """A rig whose members are all ready, with the address of each."""

    members: Mapping[str, RunningMember]  # without those that the case makes dead
    addresses: Mapping[str, str]

    async def until_one_ends(self) -> None:
        """Waits until any member ends. Raises MurError if that member failed."""
        await asyncio.wait([member.task for member in self.members.values()], return_when=asyncio.FIRST_COMPLETED)
        for member in self.members.values():
            if member.task.done() and (failure := member.failure("has ended")):
                raise failure


@asynccontextmanager
async def running(plan: RigPlan, options: RunOptions) -> AsyncIterator[RunningRig]:
    """Starts a rig, and waits until every member is ready. On exit, no sandbox or program of the rig remains."""
    dead = {name for name, condition in options.given.items() if condition.fault == "dead"}
    with ExitStack() as ports:
        endpoints, launch_lock = assign_endpoints(plan.file.members, dead, options.owner_token, ports), asyncio.Lock()
        members = {
            name: RunningMember(name, plan, options, endpoints[name], launch_lock)
            for name in endpoints
            if name not in dead
        }
        try:
            await _until_ready(list(members.values()))
            yield RunningRig(members, {name: endpoint.address for name, endpoint in endpoints.items()})
        finally:
            await _stop(members.values())


async def _until_ready(members: list[RunningMember]) -> None:
    while starting := [member.ready for member in members if not member.ready.done()]:
        await asyncio.wait([*starting, *(member.task for member in members)], return_when=asyncio.FIRST_COMPLETED)
        for member in members:
            if member.task.done():
                raise member.failure("did not start") or MurError("E-RIG-001", f"{member.name} was stopped")


async def _stop(members: Iterable[RunningMember]) -> None:
    """Stops the members and waits for them. A cancellation meanwhile is delayed until they have all ended."""
    members = list(members)
    for member in members:
        member.stop()
    try:
        await wait_uninterrupted(*(member.task for member in members))
    finally:
        for member in members:
            member.failure("has ended")  # a MurError is in its trace by now
