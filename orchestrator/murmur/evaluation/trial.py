"""Runs one trial, and gives it its verdict."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from murmur.agent.checks import CheckResult
from murmur.errors import MurError, Notify
from murmur.evaluation.arms import Arm
from murmur.evaluation.dataset import Case
from murmur.evaluation.record import Result, Trial, Verdict
from murmur.evaluation.scoring import Score, score_session
from murmur.manifest.scorers import Scorer
from murmur.session.attempt import Attempt, AttemptResult, Step
from murmur.tasks.task import Task
from murmur.threads import in_thread
from murmur.trace.summary import summarize
from murmur.trace.writer import TRACE_FILE, Observer


async def run_trial(
    trial: Trial,
    case: Case,
    arm: Arm,
    workdir: Path,
    notify: Notify,
    observer: Observer,
    stop: asyncio.Event,
    before_task: Step,
) -> tuple[Result, str] | None:
    """Returns a trial's result and its check's output, or None if `stop` came before its verdict."""
    ids = {"MURMUR_CASE_ID": case.id}
    if dataset_id := arm.capsule.manifest.observability.eval.dataset_id:
        ids["MURMUR_DATASET_ID"] = dataset_id
    attempt = Attempt(
        Task(case.task),
        workdir,
        case.check,
        hook_variables=ids,
        keep_copy=False,
        keep_commits=False,
        before_task=before_task,
    )
    ended = await arm.run(attempt, notify, [observer], stop)
    if stop.is_set() and (ended.status == "canceled" or ended.fault):  # Ctrl-C may reach a sandbox before it does us
        return None
    result = Result(
        *trial,
        verdict="error",
        reason=_explained(ended.error) if ended.error else "the session was stopped",
        status=ended.status,
        check=ended.check.status if ended.check else None,
        session=str(ended.folder.relative_to(workdir.parents[1])) if ended.folder else None,
        turns=ended.turns,
        input_tokens=ended.input_tokens,
        output_tokens=ended.output_tokens,
        cost_usd=ended.cost_usd,
        agent_ms=round(ended.seconds * 1000),
    )
    if ended.folder and not ended.fault and ended.status != "canceled":
        scorers = arm.capsule.manifest.observability.eval.scorers
        result = await in_thread(partial(_judged, result, ended, ended.folder / TRACE_FILE, scorers))
    return result, ended.check.output if ended.check else ""


def _judged(result: Result, ended: AttemptResult, trace: Path, scorers: Sequence[Scorer]) -> Result:
    try:
        session = summarize(trace)
        scores = score_session(session, scorers)
    except MurError as error:
        return replace(result, reason=_explained(error))
    verdict, reason = _verdict(ended, scores)
    if counts := session.provider:
        result = replace(result, cached_tokens=counts.cached, cache_write_tokens=counts.cache_write)
    return replace(result, verdict=verdict, reason=reason, scores=scores)


def _verdict(ended: AttemptResult, scores: Sequence[Score]) -> tuple[Verdict, str]:
    """The check decides. With none the scorers do, and with none of those, whether the agent finished."""
    problem = ended.error.message if ended.error else None
    if ended.check:
        return "pass" if ended.passed else "fail", "; ".join(filter(None, [_describe(ended.check), problem]))
    if failed := [f"{each.scorer}: {each.reason}" for each in scores if not each.passed]:
        return "fail", "; ".join(failed)
    if scores:
        return "pass", "every scorer passed"
    if ended.passed:
        return "pass", "the agent finished"
    return "fail", problem or ("the done check still fails" if ended.status == "ok" else ended.status)


def _describe(check: CheckResult) -> str:
    if check.status == "fail":
        return f"the check exited with {check.exit_code}"
    return "the check " + {"pass": "passed", "timed_out": "timed out"}.get(check.status, "did not run")


def _explained(error: MurError) -> str:
    return f"{error.code}: {error.message}" + (f" ({error.hint})" if error.hint else "")
