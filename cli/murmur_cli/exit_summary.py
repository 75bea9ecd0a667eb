"""What is printed when a session ends: what the model used, what was denied, and the changes."""

from collections import Counter
from typing import TYPE_CHECKING

from murmur.errors import Notice
from murmur.network.advice import AGENT_KEY, PolicyReview
from murmur.trace import events
from murmur_cli.terminal import one_line, print_err, show_notice, styled
from murmur_cli.wording import counted, dollars, session_arguments

if TYPE_CHECKING:
    from murmur.workspace.workspace import Workspace

MAX_DENIALS_SHOWN = 10


class ModelUse:
    """The trace observer that adds up what an agent asked of its model."""

    def __init__(self) -> None:
        self._totals: Counter[str] = Counter()
        self.usd: float | None = None
        self._refusals: dict[str, None] = {}

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Inference():
                self._totals.update(
                    turns=1, given=event.input_tokens, cached=event.cached_tokens or 0, written=event.output_tokens
                )
                self.usd = self.usd if event.cost_usd is None else (self.usd or 0) + event.cost_usd
            case events.Gateway(decision="removed"):
                self._refusals[f"removed {event.reason}, which only `inference.hosted_tools: true` allows"] = None
            case events.Gateway(decision="refused"):
                self._refusals[f"refused {event.route}: {event.reason}"] = None

    @property
    def turns(self) -> int:
        return self._totals["turns"]

    def show_refusals(self) -> None:
        for refusal in list(self._refusals)[:MAX_DENIALS_SHOWN]:
            show_notice(Notice("note", f"the model gateway {one_line(refusal)}"))

    def show_totals(self) -> None:
        if not (totals := self._totals):
            return
        cached = f" ({totals['cached']:,} cached)" if totals["cached"] else ""
        cost = "" if self.usd is None else f", {dollars(self.usd)}"
        tokens = f"{totals['given']:,} tokens in{cached}, {totals['written']:,} out{cost}"
        show_notice(Notice("note", f"{counted(totals['turns'], 'turn')}: {tokens}"))


def show_denials(review: PolicyReview, *, as_flags: bool = False) -> None:
    """Prints what the network policy refused, with the entries or the `--allow` flags that would allow it."""
    label = styled("note", "cyan")
    if review.always:
        where = "pass" if as_flags else f"add under {AGENT_KEY}"
        print_err(f"{label}: to keep what you allowed always, {where}:")
        for entry in review.always:
            print_err(_as_setting(entry, as_flags))
    for key, wanted in review.wanted.items():
        where = "pass" if as_flags else f"add under {key}"
        print_err(f"{label}: the network policy refused some connections. If you trust these hosts, {where}:")
        for entry, _ in wanted.most_common(MAX_DENIALS_SHOWN):
            print_err(_as_setting(entry, as_flags))
    for refusal in list(review.refused)[:MAX_DENIALS_SHOWN]:
        print_err(f"{label}: the network policy refused {one_line(refusal)}")
    if max(map(len, [review.refused, *review.wanted.values()])) > MAX_DENIALS_SHOWN:
        print_err("  `mur policy suggest` lists more")


def _as_setting(entry: str, as_flag: bool) -> str:
    return f"  --allow '{entry}'" if as_flag else f'  - "{entry}"'


def show_exit_summary(workspace: "Workspace") -> None:
    """Prints what a session has left in the user's folder, and how to review or undo it."""
    for notice in workspace.exit_notices:
        show_notice(notice)
    for folder, changes, is_applied in workspace.changed:
        which = session_arguments(folder, workspace.layout.session_id)
        where, then = (
            ("", "or go back with `mur undo") if is_applied else (" in a copy", "and take them with `mur apply")
        )
        if changes:
            see = f"review with `mur changes {which}`, {then} {which}`"
            show_notice(Notice("note", f"the session made {counted(changes, 'change')}{where}: {see}"))
