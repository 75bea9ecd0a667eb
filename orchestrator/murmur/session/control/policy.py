"""The operations by which `mur policy` reads and changes the policy of a running session."""

from murmur.errors import MurError
from murmur.network.entries import require_entry
from murmur.session.control.messages import Message, Request


async def show_policy(request: Request) -> Message:
    live = request.sandbox.gate.live
    return {"allowed": [each.text for each in live.current.entries], "waiting": live.waiting}


async def allow(request: Request) -> Message:
    sandbox, entry = request.sandbox, require_entry(request.arguments["entry"], "the entry")
    sandbox.ports.check_entry(entry)
    try:
        sandbox.gate.allow(entry)
    except ValueError as error:
        hint = "allow the whole host, or start a session whose manifest or --allow has the rule"
        raise MurError("E-CAP-001", f"{entry.text!r} {error}", hint) from None
    sandbox.runtime.update_listeners()
    return {}


async def revoke(request: Request) -> Message:
    """Returns the entries that still lead to any of the same places."""
    gate, entry = request.sandbox.gate, require_entry(request.arguments["entry"], "the entry")
    if entry not in (*gate.live.current.entries, *(require_entry(each, "") for each in gate.live.waiting)):
        listed = "".join(f"\n  {each.text}" for each in gate.live.current.entries)
        hint = f"revoke one of its entries:{listed}" if listed else None
        raise MurError("E-CAP-001", f"{entry.text!r} is not an entry of the session's policy", hint)
    gate.revoke(entry)
    return {"remaining": [each.text for each in gate.live.current.entries if each.overlaps(entry)]}
