"""Carries a served task's files: in with its message, and out with its answer."""

from murmur.sandbox.recorded import RecordedSandbox
from murmur.serve.outputs import OutputCollector
from murmur.session.task_environment import CapsuleEnvironment
from murmur.tasks.outcome import Outcome
from murmur.tasks.task import IN_FOLDER, File, Task
from murmur.threads import in_thread
from murmur.trace.recorder import Scope


class ServedEnvironment(CapsuleEnvironment):
    def __init__(self, sandbox: RecordedSandbox) -> None:
        super().__init__(sandbox)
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
        await super().end(task, outcome)
        if task is not self._running:  # it was canceled while it waited
            return (), []
        await self._sandbox.collect()
        collected = await in_thread(self._outputs.collect)
        file_sync = self._sandbox.file_sync
        return collected.files, [*(file_sync.take_warnings() if file_sync else ()), collected.note]
