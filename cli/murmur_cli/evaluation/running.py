"""`mur eval run`: the progress on stderr, then the comparison, the reports and the exit code."""

import signal
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from murmur.errors import MurError, Notice, Notify, io_error
from murmur.evaluation.comparison import compare_arms
from murmur.evaluation.planning import Evaluation
from murmur.evaluation.record import Plan, Result, read_record
from murmur.evaluation.requirements import Requirement, arm_of, enforce, judge
from murmur.evaluation.runner import Runner, open_runner
from murmur.progress import Work, working
from murmur_cli.evaluation.reports import print_comparison, publish_reports
from murmur_cli.evaluation.wording import resume_command, spent_text
from murmur_cli.signals import STOP_SIGNALS, Stopper
from murmur_cli.terminal import one_line, print_err, show_notice, styled
from murmur_cli.wording import counted

_COLOURS = {"pass": "green", "fail": "red", "error": "yellow"}


def run_evaluation(
    evaluation: Evaluation,
    jobs: int,
    requirements: Sequence[Requirement],
    output: Path | None,
    notify: Notify,
    *,
    as_json: bool,
) -> int:
    """Runs the trials that have no verdict, and reports. Returns the exit code, or raises MurError."""
    for requirement in requirements:
        arm_of(requirement, [arm.name for arm in evaluation.arms])
    try:
        (output or Path()).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise io_error(error, f"create {output}") from None

    stopper, handlers = Stopper(), {number: signal.getsignal(number) for number in STOP_SIGNALS}
    with open_runner(evaluation, notify) as runner:
        stopper.run(_run(runner, evaluation.plan, jobs, stopper))
    for number, handler in handlers.items():  # so that Ctrl-C also ends the writing of a large page
        signal.signal(number, handler)
    record = read_record(evaluation.folder)
    comparison, resume = compare_arms(record), f"`{resume_command(record.folder)}`"
    if stopper.received:
        show_notice(Notice("note", f"stopped: {comparison.shortfall or 'all had ended'}", f"{resume} goes on"))
        return stopper.exit_code

    findings = [judge(each, comparison) for each in requirements]
    print_err()
    print_comparison(comparison, findings, as_json=as_json)
    publish_reports(comparison, findings, output, quiet=as_json)
    if halt := runner.halted_by:
        raise MurError(halt.code, halt.message, ": ".join(filter(None, [halt.hint, resume])))
    if shortfall := comparison.shortfall:
        raise MurError("E-EVAL-007", f"the evaluation is incomplete: {shortfall}", f"{resume} runs those again")
    enforce(findings, comparison)
    return 0


async def _run(runner: Runner, plan: Plan, jobs: int, stopper: Stopper) -> int:
    stopper.on_stop = runner.stop
    done, verdicts = plan.size - len(runner.pending), Counter[str]()
    left = f"{len(runner.pending):,} of " if done else ""
    print_err(f"{plan.id}: running {left}{counted(plan.size, 'trial')}, {jobs} at a time")
    with working(show_notice, "evaluating", Work("trial", len(runner.pending), is_steady=True)) as work:

        def on_result(result: Result) -> None:
            verdicts[result.verdict] += 1
            counts = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.most_common())
            work.done, work.detail = verdicts.total(), f"{counts}; {spent_text(runner.spent)}"
            print_err(f"[{done + verdicts.total():>{len(str(plan.size))}}/{plan.size}] {_line(result, plan)}")

        await runner.run(jobs, on_result)
    return 0


def _line(result: Result, plan: Plan) -> str:
    name = result.case_id + f" {result.arm}" * (len(plan.arms) > 1) + f" #{result.repeat}" * (plan.settings.repeat > 1)
    details = "  ".join(
        filter(None, [(result.session_id or "")[-8:], "" if result.verdict == "pass" else result.reason])
    )
    verdict = styled(result.verdict.ljust(5), _COLOURS[result.verdict])
    return f"{verdict} {one_line(name)}  {styled(one_line(details), 'dim')}"
