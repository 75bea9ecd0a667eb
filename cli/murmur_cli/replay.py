"""`mur run --replay`."""

from dataclasses import replace

from murmur.manifest.capsule import Capsule
from murmur.session.launch import LaunchOptions
from murmur.session.layout import SESSIONS_FOLDER
from murmur.session.recording import read_recording
from murmur.session.replay import Difference, Replay
from murmur.trace.addresses import resolve_address
from murmur_cli.attend import Display, attend
from murmur_cli.signals import Stopper
from murmur_cli.terminal import one_line, remark, styled

_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}


def replay_session(
    capsule: Capsule, address: str, options: LaunchOptions, display: Display, *, live: bool, strict: bool
) -> int:
    stopper = Stopper()

    def show(difference: Difference) -> None:
        call = difference.call
        remark(styled(f"turn {call.turn}: the result of {one_line(call.tool_name)} differs", "yellow"))
        for line in map(one_line, difference.diff):
            remark(styled(line, _DIFF_STYLES[line[0]]) if line[0] in _DIFF_STYLES else line)
        if strict and stopper.on_stop:
            stopper.on_stop()

    trace = resolve_address(address, options.workdir or capsule.folder / SESSIONS_FOLDER)
    replay = Replay(read_recording(trace), show)
    options = replace(options, driver=replay, tasks=replay.tasks, in_a_copy=True)
    display = replace(display, advise=live)
    status = stopper.run(attend(replay.adapt(capsule, live=live), options, display, stopper, [replay]))
    remark(f"replay: {replay.differences} of {replay.compared} tool results differ from the recording")
    if replay.differences and not live and capsule.manifest.capabilities.network.allow:
        remark("  hint: the network was closed; --live opens it as the manifest says")
    return 1 if strict and replay.differences else status
