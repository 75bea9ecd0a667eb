"""`mur rig up`: the members' addresses, and their progress until Ctrl-C."""

import asyncio
from contextlib import suppress

from murmur.a2a.access import token_from_environment
from murmur.manifest.variables import TOKEN_VARIABLE
from murmur.rig.endpoints import new_token
from murmur.rig.member import RunOptions
from murmur.rig.plan import RigPlan
from murmur.rig.running import running
from murmur_cli.rig.progress import MergedProgress
from murmur_cli.terminal import print_out, show_notice


async def serve_rig(plan: RigPlan) -> int:
    token = token_from_environment() or new_token()
    async with running(plan, RunOptions(show_notice, MergedProgress(plan.file.members), owner_token=token)) as rig:
        width = max(map(len, rig.members))
        for name, member in rig.members.items():
            calls = plan.file.members[name].calls
            kind = "command, unconfined" if member.kind == "command" else member.kind
            print_out(f"{name:<{width}}  {rig.addresses[name]}  {kind}" + (f" -> {', '.join(calls)}" if calls else ""))
        first = plan.first_member if plan.first_member in plan.capsules else rig.addresses[plan.first_member]
        setting = "" if token_from_environment() else f"{TOKEN_VARIABLE}={token} "
        print_out(f'\nThe rig is up until Ctrl-C. Give it a task with:\n  {setting}mur send {first} "Hello."')
        with suppress(asyncio.CancelledError):  # which is how it is meant to end
            await rig.until_one_ends()
    return 0
