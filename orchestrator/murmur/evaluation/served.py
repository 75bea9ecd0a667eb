"""Trials on a `mur serve --sandboxes`. An arm is then a capsule of the server's, and its model is called from there."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from murmur.agent.checks import CheckResult
from murmur.errors import MurError, Notice, Notify
from murmur.evaluation.arms import Arm, arm_names
from murmur.evaluation.record import PlannedArm
from murmur.manifest.capsule import bare_capsule
from murmur.manifest.scorers import EvalSection
from murmur.sandbox.remote import wire
from murmur.sandbox.remote.connection import Connection, RefusedError, ServerAddress
from murmur.sandbox.remote.sandbox import BRIEF_RETRY_SECONDS, RemoteSandbox
from murmur.session.attempt import Attempt, AttemptResult
from murmur.threads import in_thread, wait_uninterrupted
from murmur.trace.decoding import FieldError, decode
from murmur.trace.writer import Observer
from murmur.workspace.copies.work import CopyWork
from murmur.workspace.workspace import WorkspaceSource

MAX_ROOM_SECONDS = 60  # the longest Retry-After that a trial waits for


@dataclass(frozen=True, kw_only=True)
class ServedArm(Arm):
    """Its `capsule` grants nothing, and has only the scorers of the server's."""

    address: ServerAddress
    is_priced: bool

    def require_prices(self) -> None:
        if not self.is_priced:
            problem = f"--max-usd needs inference.pricing, which the server's {self.planned.capsule} does not have"
            raise MurError("E-MAN-001", problem, "cap the spending with --max-tokens")

    async def run(
        self, attempt: Attempt, notify: Notify, observers: Sequence[Observer], stop: asyncio.Event
    ) -> AttemptResult:
        """Waits for as long as the server has no room."""
        while not stop.is_set():
            try:
                return await self._run_once(attempt, notify, observers, stop)
            except MurError as error:
                if not isinstance(error, RefusedError) or not _is_worth_waiting(error):
                    return AttemptResult(status="failed", error=error, fault="mur")
                notify(Notice("note", f"a trial waits for its sandbox: {error.message}", "a lower --jobs avoids that"))
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), error.retry_after or 1)
        return AttemptResult()

    async def _run_once(
        self, attempt: Attempt, notify: Notify, observers: Sequence[Observer], stop: asyncio.Event
    ) -> AttemptResult:
        async def work() -> None:
            await box.start()
            await box.run_agent(check.files.get(".") if check else None)

        check, case_id = attempt.check, attempt.hook_variables.get("MURMUR_CASE_ID")
        asked = wire.Check(command=list(check.argv), timeout=check.timeout_secs) if check else None
        settings = wire.Settings(
            template=self.planned.capsule,
            keeps_files=True,
            attempt=wire.Attempt(task=attempt.task.text, case_id=case_id, check=asked),
        )
        source = WorkspaceSource(attempt.folder, copy=True, returns_commits=attempt.keep_commits)
        box = RemoteSandbox(self.address, settings, self.capsule, source, on_line=partial(_observe, observers))
        working, stopped = asyncio.create_task(work()), asyncio.create_task(stop.wait())
        try:
            await asyncio.wait([working, stopped], return_when=asyncio.FIRST_COMPLETED)
        finally:
            stopped.cancel()
            working.cancel()
            closing = asyncio.create_task(box.close())
            await wait_uninterrupted(working, closing)
        failure = closing.exception()
        if working.cancelled():
            return AttemptResult()
        working.result()
        if not box.attempt_result:
            raise failure or MurError("E-API-004", f"{self.address.url} gave no result for the attempt")
        result = _result_from_wire(box.attempt_result, box.trace.parent)
        assert attempt.folder
        try:
            finish = CopyWork(attempt.folder, box.session_id).finish
            files, lines = await in_thread(partial(finish, keep_copy=attempt.keep_copy))
            return replace(result, files=files, lines=lines)
        except MurError as error:
            notify(Notice("warning", f"a trial's changes may be missing: {error.message}", error.hint))
            return result


def load_served_arms(url: str, capsules: Sequence[Path]) -> list[Arm]:
    """Asks a server about the baseline and each variant, whose names are given as paths. Raises MurError."""
    address = ServerAddress.parse(url, None)
    offered = {each.name: each for each in asyncio.run(_offer(address)).agents}
    arms: list[Arm] = []
    for name, capsule in zip(arm_names(len(capsules)), capsules, strict=True):
        agent = next(iter(offered.values())) if capsule == Path() and len(offered) == 1 else offered.get(capsule.name)
        if not agent:
            which = f"no capsule named {capsule.name!r}" if capsule.name else "no single capsule"
            hint = f"with --url, name one of its own: {', '.join(offered)}" if offered else "serve one with `inference`"
            raise MurError("E-API-005", f"{address.url} has {which} with an agent, for this token", hint)
        try:
            scoring = EvalSection.model_validate(agent.eval)
        except ValidationError:
            raise MurError("E-API-004", f"{address.url} sent scorers that are not known here", "upgrade mur") from None
        planned = PlannedArm(name, f"{address.url}/{agent.name}", agent.name, agent.model, agent.agent, agent.digest)
        local = bare_capsule("sandbox", Path.cwd()).amended("observability", eval=scoring)
        arms.append(ServedArm(local, planned, address=address, is_priced=agent.is_priced))
    return arms


async def _offer(address: ServerAddress) -> wire.Offer:
    connection = Connection(address)
    try:
        return await connection.ask(wire.Offer, "GET", "", retry_seconds=BRIEF_RETRY_SECONDS)
    finally:
        await connection.close()


def _observe(observers: Sequence[Observer], line: bytes) -> None:
    try:
        event = decode(line)
    except (ValueError, FieldError):  # whoever scores the trace reports it
        return
    if event:
        for observe in observers:
            observe(event)


def _result_from_wire(sent: wire.AttemptResult, folder: Path) -> AttemptResult:
    return AttemptResult(
        session_id=folder.name,
        folder=folder,
        error=sent.error.as_mur_error() if sent.error else None,
        check=CheckResult(sent.check.status, sent.check.exit_code, sent.check.output) if sent.check else None,
        done_check=None if sent.done_check_met is None else {"met": sent.done_check_met},
        **sent.model_dump(exclude={"error", "check", "done_check_met"}),
    )


def _is_worth_waiting(refusal: RefusedError) -> bool:
    """Whether a trial should wait and ask again. It waits for a free place, but not for the next day's tokens."""
    return refusal.code == "E-API-007" and (refusal.retry_after or 0) <= MAX_ROOM_SECONDS
