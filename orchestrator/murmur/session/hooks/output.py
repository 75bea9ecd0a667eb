"""Where a hook's faults and output go."""

from murmur.errors import MurError, Notice
from murmur.hooks.contract import HookError
from murmur.session.layout import OUT_FOLDER
from murmur.session.logs import ProgramLog
from murmur.session.session import Session
from murmur.trace.events import HookDispatchError


class HookOutput:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._logs: dict[str, ProgramLog] = {}
        self._announced: set[tuple[str, str]] = set()

    def log(self, hook_name: str) -> ProgramLog:
        return self._logs.setdefault(hook_name, self._session.open_log(f"hook-{hook_name}"))

    def fault(self, hook_name: str, event_name: str, error: HookError) -> None:
        session, log = self._session, self.log(hook_name)
        session.record.in_session(HookDispatchError(hook_name=hook_name, event=event_name, arm=error.arm))
        log.write(f"[murmur] {event_name}: {error}")
        if (hook_name, error.arm) not in self._announced:
            self._announced.add((hook_name, error.arm))
            problem = session.secrets.mask(f"the hook {hook_name} failed at {event_name}: {error}")
            session.notify(Notice("warning", problem, f"see {log.name} in the session's folder"))

    def artifact(self, hook_name: str, text: str) -> None:
        try:
            self._session.folder.write(f"{OUT_FOLDER}/hook-{hook_name}.txt", text)
        except MurError as error:
            raise HookError(error.message) from None
