"""Takes a session's changes back. What an undo does is stored before it is done, so it can be taken back in turn."""

from collections.abc import Sequence

from murmur.errors import MurError
from murmur.workspace.snapshots.comparison import in_order
from murmur.workspace.snapshots.history import History
from murmur.workspace.snapshots.patch import shown
from murmur.workspace.snapshots.restore import apply
from murmur.workspace.snapshots.reversal import Reversal, plan_reversal

MAX_NAMED = 50

_FORCE = "to go ahead, add --force; what it overwrites is stored, and comes back when you reverse it"


def undo(history: History, *, redo: bool = False, force: bool = False) -> Reversal:
    """Either all of it is possible, or nothing is changed. One that was cut short can be run again."""
    store, record = history.store, history.record
    if running := history.running():
        raise MurError("E-SNP-002", f"{running[0]} is running in {history.workdir}", "wait for it, or stop it")
    done = [*record.reversals]
    if redo and not done:
        raise MurError("E-SNP-002", f"{history.session_id} has not been undone, so there is nothing to redo")
    begun = store.changes(done.pop()) if done and history.is_undone != redo else []
    now = history.now()
    changes = store.changes(done[-1]) if done else history.changes(now)
    plan = plan_reversal(store, history.workdir, changes, history.before, now)
    if plan.blocked:
        message = f"nothing was changed, since these are in the way, or are no longer folders:{_list(plan.blocked)}"
        raise MurError("E-SNP-002", message, "no snapshot holds them: move them aside, and try again")
    if plan.steps and not force:
        _refuse_doubt(history, plan, is_first=not done)
    if plan.steps:
        steps = in_order([*{step.path: step for step in (*begun, *plan.steps)}.values()])
        store.save(history.session_id, record._replace(reversals=(*done, store.put_value(steps))))
        apply(store, history.workdir, plan.steps)
    return plan


def _refuse_doubt(history: History, plan: Reversal, *, is_first: bool) -> None:
    if plan.edited:
        raise MurError("E-SNP-002", f"nothing was changed, since these were edited later:{_list(plan.edited)}", _FORCE)
    if is_first and not history.record.after:
        doubt = "has no snapshot of its end, so its changes cannot be told from later ones"
    elif is_first and (others := history.overlapping()):
        doubt = f"ran at the same time as {', '.join(others)}, so their changes cannot be told apart"
    else:
        return
    paths = _list([step.path for step in plan.steps])
    raise MurError("E-SNP-002", f"{history.session_id} {doubt}. These would be put back:{paths}", _FORCE)


def _list(paths: Sequence[str]) -> str:
    named = sorted(set(paths))
    more = [f"and {len(named) - MAX_NAMED:,} more"] if len(named) > MAX_NAMED else []
    return "".join(f"\n  {line}" for line in (*map(shown, named[:MAX_NAMED]), *more))
