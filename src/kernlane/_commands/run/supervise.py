"""The test step of a run: start pytest, watch over it, and make one verdict for each test from what it recorded."""

import signal
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace

from kernlane._model.errors import Cancelled, ExitCode, TimeLimitReached
from kernlane._model.results import Key, Outcome, Results, Verdict
from kernlane._os import processes
from kernlane._os.machine import why_nothing_was_recorded
from kernlane._os.signals import OUT_OF_TIME, Interruptions
from kernlane._plan import Plan
from kernlane._selection.listed import Listed
from kernlane._state.journal import JournalReader, JournalState
from kernlane._util.text import plural

_WIND_DOWN_SECONDS = 8.0
_CHORE_SECONDS = 0.5
_LATE_SECONDS = 2.0
_MOST_NAMED = 3
_PYTESTS_REASONS: dict[int, str] = {
    ExitCode.INTERRUPTED: "pytest was interrupted",
    ExitCode.INTERNAL_ERROR: "pytest failed; its output above says how",
    ExitCode.USAGE_ERROR: "pytest refused its arguments, its settings or a conftest; its message is above",
}


def run_tests(
    plan: Plan, env: Mapping[str, str], interruptions: Interruptions, chore: Callable[[], bool]
) -> tuple[Results, JournalState]:
    """`chore` is called now and then while the tests run, and again at once if it returns true."""
    plan.save()
    interruption, journal = None, JournalReader(plan.journal)
    oom_kills = processes.oom_kills()
    command = processes.python_command("kernlane._runner.main", str(plan.file))
    pytest = processes.start(command, env, alarms=_alarms(interruptions.deadline))
    with closing(pytest):
        try:
            is_busy = False
            while not _has_ended(pytest, interruptions, 0 if is_busy else _CHORE_SECONDS):
                is_busy = chore()
                journal.catch_up()
        except (Cancelled, TimeLimitReached) as error:
            interruption = error
            pytest.signal(OUT_OF_TIME if isinstance(error, TimeLimitReached) else signal.SIGINT)
            pytest.signal(signal.SIGCONT)
            if not pytest.wait(_WIND_DOWN_SECONDS):
                pytest.signal(signal.SIGKILL)
        status = pytest.status()
    death = processes.describe_exit(status, out_of_memory=processes.oom_kills() > oom_kills)
    account = journal.catch_up(over=True)
    if status == ExitCode.MISSING and account.exit_code is None and not account.stop and plan.scratch.exists():
        account.stop = ExitCode.MISSING, why_nothing_was_recorded(plan.scratch)
    if interruption:
        results = _interrupted(account, interruption)
    elif account.exit_code is None:
        results = _died(account, death, in_process=plan.request.workers == 0)
    else:
        if status and not (account.stop and account.stop[0]):
            account.stop = (account.exit_code or ExitCode.TESTS_FAILED, f"as it exited, pytest {death}")
        results = _ended(account, account.exit_code, plan)
    failed_itself = account.stop and account.stop[0] if interruption else results.exit_code and results.reason
    return replace(results, failed_itself=bool(failed_itself)), account


def _alarms(deadline: float | None) -> list[tuple[float, int]]:
    """For the keeper, in case this process has been stopped when the time limit runs out."""
    if deadline is None:
        return []
    return [(deadline + _LATE_SECONDS, OUT_OF_TIME), (deadline + _LATE_SECONDS + _WIND_DOWN_SECONDS, signal.SIGKILL)]


def _has_ended(pytest: processes.KeptProcess, interruptions: Interruptions, seconds: float) -> bool:
    """Only the wait is interrupted: a library's ``except Exception`` elsewhere could swallow the interruption."""
    with interruptions.allowed():
        return pytest.wait(seconds)


def _interrupted(account: JournalState, cause: Cancelled | TimeLimitReached) -> Results:
    if isinstance(cause, TimeLimitReached):
        tests = _verdicts(
            account, str(cause), Outcome.TIMEOUT, "The test was still running when the time limit ran out"
        )
    else:
        tests = _verdicts(account, str(cause), Outcome.NOT_RUN, f"The test was running when the run was {cause}")
    running = [str(test.key) for test in tests if test.key in account.running]
    named = ", ".join(running[:_MOST_NAMED]) + f" and {len(running) - _MOST_NAMED} more" * (len(running) > _MOST_NAMED)
    return Results(cause.exit_code, tests, f"{cause} while running {named}" if running else str(cause))


def _died(account: JournalState, death: str, in_process: bool) -> Results:
    reason = f"pytest {death} before it had finished"
    if account.running and in_process:
        return Results(
            ExitCode.TESTS_FAILED, _verdicts(account, reason, Outcome.CRASHED, f"The process {death}"), reason
        )
    code, explanation = account.stop or (ExitCode.INTERNAL_ERROR, reason)
    return Results(code or ExitCode.INTERNAL_ERROR, _verdicts(account, reason, Outcome.NOT_RUN, reason), explanation)


def _ended(account: JournalState, pytests_code: int, plan: Plan) -> Results:
    """pytest's word alone never makes a run green: every test must have succeeded, and some must have run."""
    code, reason = account.stop or (ExitCode.OK, "")
    if not code:
        code, reason = pytests_code, reason or _PYTESTS_REASONS.get(pytests_code, "")
    stopped = reason or "the run stopped early"
    tests = _verdicts(account, stopped, Outcome.NOT_RUN, f"The test was running when the run stopped: {stopped}")
    outcomes = [test.outcome for test in tests]
    if code not in (ExitCode.OK, ExitCode.NOTHING_RAN) or account.informs_only:
        return Results(code, tests, reason)
    if any(outcome.is_failure for outcome in outcomes):
        return Results(ExitCode.TESTS_FAILED, tests, reason)
    if missing := outcomes.count(Outcome.NOT_RUN):
        return Results(ExitCode.INTERRUPTED, tests, f"{plural(missing, 'test')} did not run: {stopped}")
    if isinstance(plan.chooser, Listed) and (doubt := _doubt_about(plan.chooser, tests, whole=not plan.request.shard)):
        return Results(ExitCode.NOTHING_RAN, tests, doubt)
    if all(outcome is Outcome.SKIPPED for outcome in outcomes):
        if excuse := _why_none_need_run(account, plan):
            return Results(ExitCode.OK, tests, excuse)
        return Results(ExitCode.NOTHING_RAN, tests, "every test was skipped" if tests else "no test was selected")
    return Results(ExitCode.OK, tests)


def _doubt_about(listed: Listed, tests: tuple[Verdict, ...], *, whole: bool) -> str | None:
    if whole and (absent := listed.absent_from(tests)):
        return f"{listed.flag} names {plural(len(absent), 'test')} that can't be found here, such as {absent[0]}"
    if skipped := listed.skipped_in(tests):
        return (
            f"{plural(len(skipped), 'test')} that had failed skipped this time, such as {skipped[0]}, which shows "
            f"nothing. Run where the failure can occur, or if the skip is meant, without {listed.flag}."
        )
    return None


def _why_none_need_run(account: JournalState, plan: Plan) -> str | None:
    """A part of a lane may be empty, or all skips, where the lane itself is not."""
    what = "only tests that skip" if account.selected else "no test"
    if isinstance(plan.chooser, Listed):
        return f"{plan.chooser.flag} leaves {what}" if not plan.chooser.ids or account.chosen else None
    flags = [flag for flag in (plan.chooser and plan.chooser.flag, "--shard") if flag and flag in account.left_out]
    return f"{' with '.join(flags)} leaves {what}" if flags else None


def _verdicts(account: JournalState, why_not_run: str, if_running: Outcome, message: str) -> tuple[Verdict, ...]:
    """Files that were not collected come first, then the tests in pytest's order."""
    selected = dict.fromkeys(account.selected)
    files = [verdict for name, verdict in account.verdicts.items() if name not in selected]

    def missing(test: Key) -> Verdict:
        outcome, text = (if_running, message) if test in account.running else (Outcome.NOT_RUN, why_not_run)
        seconds = time.monotonic() - account.running[test] if outcome is Outcome.TIMEOUT else 0.0
        return Verdict(test.id, outcome, text, seconds, target=test.target, cut_off=outcome is Outcome.TIMEOUT)

    return (*files, *(account.verdicts.get(test) or missing(test) for test in selected))
