"""What a server adds around each task: its caller's quota, the attached files, and the files that it returns."""

from collections.abc import Callable

from murmur.errors import MurError
from murmur.sandbox.file_sync import FileSync
from murmur.sandbox.recorded import RecordedSandbox
from murmur.serve.outputs import OutputCollector
from murmur.session.task_environment import CapsuleEnvironment
from murmur.tasks.outcome import Outcome
from murmur.tasks.task import IN_FOLDER, File, Task
from murmur.threads import in_thread
from murmur.trace.recorder import Scope


class MeteredEnvironment(CapsuleEnvironment):
    """The task environment that stops a task once its caller has no model tokens left."""

    def __init__(self, quota_error: Callable[[Task], MurError | None], sandbox: RecordedSandbox) -> None:
        super().__init__(sandbox)
        self._quota_error = quota_error

    def quota_error(self, task: Task) -> MurError | None:
        return self._quota_error(task)


class ServedEnvironment(MeteredEnvironment):
    """The task environment of a served session: writes a task's attachments, and collects its output files."""

    def __init__(self, quota_error: Callable[[Task], MurError | None], sandbox: RecordedSandbox) -> None:
        super().__init__(quota_error, sandbox)
        self._outputs = OutputCollector(sandbox.layout.folder)
        self._running: Task | None = None

    def begin(self, task: Task, scope: Scope) -> None:
        super().begin(task, scope)
        self._running = task

    def attach(self, files: tuple[File, ...]) -> None:
        layout = self._sandbox.layout
        folder = (layout.cwd / IN_FOLDER).relative_to(layout.folder)
        for file in files:
            self._sandbox.folder.write(f"{folder}/{file.name}", file.data)

    async def end(self, task: Task, outcome: Outcome) -> tuple[tuple[File, ...], list[str]]:
        # First, since the answer is about to replace any `result.txt` that the task has written.
        made = await self._collect() if task is self._running else ((), [])  # or it was canceled while it waited
        await super().end(task, outcome)
        answer = self._sandbox.secrets.mask(outcome.result_text).encode(errors="replace")
        self._outputs.ignore_answer(answer, in_sandbox=not isinstance(self._sandbox.file_sync, FileSync))
        return made

    async def _collect(self) -> tuple[tuple[File, ...], list[str]]:
        await self._sandbox.collect()
        collected = await in_thread(self._outputs.collect)
        file_sync = self._sandbox.file_sync
        return collected.files, [*(file_sync.take_warnings() if file_sync else ()), *collected.notes]
