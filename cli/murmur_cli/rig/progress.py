"""Shows all of a rig's members on stderr as they work. Their lines mix, so each has a name and stands alone."""

from collections.abc import Collection, Iterator

from murmur.network.hosts import join_authority
from murmur.trace import events
from murmur_cli.terminal import one_line, print_err, styled


class MergedProgress:
    """Prints the events of all of a rig's members, each line after its member's name."""

    def __init__(self, names: Collection[str]) -> None:
        self._width = max(map(len, names))

    def __call__(self, name: str, event: events.Event) -> None:
        for text, style in _lines(event):
            print_err(f"{name:<{self._width}} | {styled(one_line(text), style)}")


def _lines(event: events.Event) -> Iterator[tuple[str, str]]:
    match event:
        case events.A2aTaskReceived():
            yield f"task from {event.caller or 'you'}", "bold"
        case events.Inference():
            yield f"turn {event.turn}: {event.input_tokens:,} tokens in, {event.output_tokens:,} out", "dim"
            yield from ((call, "cyan") for call in event.calls or ())
        case events.ToolCall() if event.status != "ok":
            yield f"✗ {event.tool_name} failed", "red"
        case events.Shell() if event.exit_code:
            yield f"✗ exit {event.exit_code}", "red"
        case events.Network(decision="denied"):
            yield f"⊘ denied {join_authority(event.host, event.port)}", "yellow"
        case events.TaskEnd(exit_status="ok"):
            yield f"✓ done in {event.duration_ms:,} ms", "green"
        case events.TaskEnd():
            yield f"✗ {event.exit_status}" + (f": {event.error}" if event.error else ""), "red"
