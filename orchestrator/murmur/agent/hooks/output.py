"""Where a hook's failures and output go."""

from murmur.agent.hooks.contract import HookError
from murmur.errors import MurError, Notice
from murmur.sandbox.logs import ProgramLog
from murmur.sandbox.recorded import RecordedSandbox
from murmur.trace.events import HookDispatchError
from murmur.workspace.layout import OUT_FOLDER


class HookOutput:
    """Writes hooks' failures to the trace and their logs, and their output to `out/`.

    The user is warned once for each hook and kind of failure.
    """

    def __init__(self, sandbox: RecordedSandbox) -> None:
        self._sandbox = sandbox
        self._logs: dict[str, ProgramLog] = {}
        self._warned: set[tuple[str, str]] = set()

    def log(self, hook_name: str) -> ProgramLog:
        return self._logs.setdefault(hook_name, self._sandbox.open_log(f"hook-{hook_name}"))

    def report_failure(self, hook_name: str, event_name: str, error: HookError) -> None:
        sandbox, log = self._sandbox, self.log(hook_name)
        sandbox.recorder.session.record(HookDispatchError(hook_name=hook_name, event=event_name, arm=error.arm))
        log.write(f"[murmur] {event_name}: {error}")
        if (hook_name, error.arm) not in self._warned:
            self._warned.add((hook_name, error.arm))
            problem = sandbox.secrets.mask(f"the hook {hook_name} failed at {event_name}: {error}")
            sandbox.notify(Notice("warning", problem, f"see {log.name} in the session's folder"))

    def artifact(self, hook_name: str, text: str) -> None:
        try:
            self._sandbox.folder.write(f"{OUT_FOLDER}/hook-{hook_name}.txt", text)
        except MurError as error:
            raise HookError(error.message) from None
