"""Runs an evaluation's trials, several at a time, and stores each result as it comes."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from murmur.errors import MurError, Notice, Notify
from murmur.evaluation.planning import Evaluation
from murmur.evaluation.record import RecordWriter, Result, Spending, Trial, open_writer, read_record
from murmur.evaluation.starts import StartFolders
from murmur.evaluation.trial import run_trial
from murmur.evaluation.warm_trial import TrialEnd, WarmTrial
from murmur.locations import PROJECT_FOLDER
from murmur.sandbox.warm import WarmPool
from murmur.threads import wait_uninterrupted
from murmur.trace.events import Event, Inference, SessionStart

MAX_CASES_IN_ERROR = 5  # in a row, on one arm: then the fault is not the case's
MAX_NOTICES = 20
JOBS_PER_WARM_SANDBOX = 4  # so with `--jobs 1`, no set-up runs beside another trial


@contextmanager
def open_runner(evaluation: Evaluation, notify: Notify) -> Iterator["Runner"]:
    """Stores an evaluation's plan, and gives the runner of the trials that have no verdict yet. Raises MurError."""
    with open_writer(evaluation.folder) as writer:
        writer.save_plan(evaluation.plan)
        yield Runner(evaluation, writer, notify)


class Runner:
    """Runs the trials that are `pending`. It keeps nothing of one that has ended, so memory does not grow with them."""

    def __init__(self, evaluation: Evaluation, writer: RecordWriter, notify: Notify) -> None:
        record = read_record(evaluation.folder)
        untried = [trial for trial in evaluation.plan.trials() if trial not in record.results]
        self.pending = untried + [trial for trial, result in record.results.items() if result.verdict == "error"]
        self.spent = record.spent
        self.halted_by: MurError | None = None  # what made it stop itself
        self._settings = evaluation.plan.settings
        self._cases = {case.id: case for case in evaluation.dataset.cases}
        self._arms = {arm.name: arm for arm in evaluation.arms}
        self._starts = StartFolders(evaluation)
        self._writer, self._notify = writer, notify
        self._stop, self._launched = asyncio.Event(), asyncio.Event()
        self._cases_in_error: dict[str, set[str]] = defaultdict(set)  # by arm, since its last verdict
        self._notified: set[Notice] = set()

    def stop(self) -> None:
        """Stops the running trials, which get no result, and starts no more."""
        self._stop.set()

    async def run(self, jobs: int, on_result: Callable[[Result], object]) -> None:
        """Runs `jobs` trials at a time, and returns only when every sandbox is gone.

        A worker starts once a session has, so that an image is built once and a stop does not wait behind launches.
        A few more sandboxes start ahead, so that a worker need not wait for the next trial's copy and set-up.
        """

        def start_next() -> WarmTrial | None:
            trial = None if self._stop.is_set() else next(queue, None)
            return WarmTrial(partial(self._run_trial, trial)) if trial else None

        self._starts.discard_abandoned_copies()
        self._enforce_cap()
        queue, workers = iter(self.pending), []
        # On a server, a sandbox that waited would count against the caller's quota.
        warm = WarmPool(0 if self._settings.url else jobs // JOBS_PER_WARM_SANDBOX, start_next)
        try:
            for _ in self.pending[:jobs]:
                self._launched.clear()
                workers.append(asyncio.create_task(self._work(lambda: warm.take() or start_next(), on_result)))
                await self._launched.wait()
            warm.refill()
            await wait_uninterrupted(*workers)
        finally:
            unused = list(warm.waiting)
            warm.close()
            await wait_uninterrupted(*(asyncio.create_task(each.remove(self._notify_once)) for each in unused))
        for worker in workers:
            worker.result()

    async def _run_trial(self, trial: Trial, started: WarmTrial) -> TrialEnd:
        def observe(event: Event) -> None:
            if isinstance(event, SessionStart) and workdir:
                started.folder = workdir / PROJECT_FOLDER / event.session_id
            self._observe(event)

        case, arm = self._cases[trial.case_id], self._arms[trial.arm]
        if not (workdir := await self._starts.workdir(case, self._stop)):
            return None
        return await run_trial(trial, case, arm, workdir, self._notify_once, observe, self._stop, started.until_taken)

    async def _work(self, take: Callable[[], WarmTrial | None], on_result: Callable[[Result], object]) -> None:
        try:
            while not self._stop.is_set() and (started := take()):
                if ended := await started.result():
                    self._writer.add_result(*ended)
                    on_result(ended[0])
                    self._count_errors(ended[0])
        except MurError as error:
            self._halt(error)
        except BaseException:
            self.stop()
            raise
        finally:
            self._launched.set()

    def _observe(self, event: Event) -> None:
        """Stores what each model call has used, at once, so that the cap also counts a trial that is killed."""
        if isinstance(event, SessionStart):
            self._launched.set()
        elif isinstance(event, Inference):
            spending = Spending(event.input_tokens + event.output_tokens, event.cost_usd or 0)
            if self._settings.max_usd and event.cost_usd is None:
                message = f"--max-usd does not count the calls to {event.model}, which has no prices"
                self._notify_once(
                    Notice("warning", message, "add them under inference.pricing.models, or use --max-tokens")
                )
            self.spent += spending
            self._enforce_cap()
            try:
                self._writer.add_spending(spending)
            except MurError as error:
                self._halt(error)

    def _enforce_cap(self) -> None:
        for flag, cap, used, form in (
            ("--max-usd", self._settings.max_usd, self.spent.usd, "${:.6g}"),
            ("--max-tokens", self._settings.max_tokens, self.spent.tokens, "{:,} tokens"),
        ):
            if cap and used >= cap:
                message = f"the evaluation has reached its cap of {form.format(cap)}"
                self._halt(MurError("E-EVAL-007", message, f"to go on, resume it with a higher {flag}"))

    def _count_errors(self, result: Result) -> None:
        cases = self._cases_in_error[result.arm]
        if result.verdict != "error":
            cases.clear()
            return
        cases.add(result.case_id)
        if len(cases) >= MAX_CASES_IN_ERROR:
            message = f"{len(cases)} cases in a row ended in error on the {result.arm}, the last with {result.reason}"
            self._halt(MurError("E-EVAL-007", message, "mend that, and resume the evaluation"))

    def _halt(self, error: MurError) -> None:
        self.halted_by = self.halted_by or error
        self.stop()

    def _notify_once(self, notice: Notice) -> None:
        """Passes on each notice once. A note on a trial's own folder is of no use to whoever runs a thousand."""
        is_about_a_trial = self._writer.folder.name in notice.message and notice.level != "warning"
        if notice.level == "progress" and not is_about_a_trial:
            self._notify(notice)
        elif not is_about_a_trial and notice not in self._notified and len(self._notified) < MAX_NOTICES:
            self._notified.add(notice)
            self._notify(notice)
