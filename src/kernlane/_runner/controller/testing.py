"""The test pass, which gives the verdicts."""

import signal
from collections.abc import Callable, Sequence
from dataclasses import replace

from msgspec import structs

from kernlane._devices.backends import backend_of
from kernlane._devices.device import Device, Need
from kernlane._model.causes import Cause, cause_of_abort
from kernlane._model.errors import ExitCode
from kernlane._model.results import Key, Outcome, Verdict
from kernlane._os.log import log
from kernlane._plan import Plan, Role
from kernlane._runner.controller.attempt import Attempt
from kernlane._runner.controller.events import Action, Begin, Note, Record, Stop, Withdraw
from kernlane._runner.controller.passes import Pass
from kernlane._runner.controller.rechecks import Company, Rechecks
from kernlane._runner.controller.reruns import Reruns
from kernlane._runner.controller.retries import Again, Circumstances, RetryPolicy, When
from kernlane._runner.controller.worker import Worker
from kernlane._runner.protocol import messages, orders
from kernlane._runner.protocol.crash import CrashReport
from kernlane._runner.scheduler.backlog import Job
from kernlane._runner.scheduler.scheduler import Scheduler
from kernlane._sanitize.reports import report_in
from kernlane._standin.gpu import Gpu

_MOST_FAILED_STARTS = 10


class TestPass(Pass):
    def __init__(
        self,
        plan: Plan,
        opened: messages.Opened,
        scheduler: Scheduler,
        do: Callable[[Action], None],
        tell_the_reporter: Callable[[orders.ToReporter], None],
    ) -> None:
        self.scheduler = scheduler
        self.is_stopping = False
        """Once set, no test starts, or runs again."""
        self.failures_to_replay = 0
        """Those that the reporter has not yet put through the suite's hooks."""
        self.has_had_failures = False
        self.wait_to_collect = 0.0
        """How long the collection waited for a device. It is charged to the first test."""
        self.amend: Callable[[Verdict], Verdict] = lambda verdict: verdict
        self._do, self._tell_the_reporter = do, tell_the_reporter
        self._policy, self._reruns = RetryPolicy(plan.request.retries), Reruns()
        is_worth_it = opened.workers != 1 and not plan.tool  # Under a tool, a fresh worker imports everything.
        self._rechecks = Rechecks(plan.project.settings.rechecks if is_worth_it else 0)
        self._stops_at_failures = opened.stops_at_failures
        self._set_aside: list[Job] = []
        """Where a failure may end the run, these wait until it has been retried."""
        self._alone: list[Job] = []
        self._unsettled: dict[Key, orders.ReplayTest] = {}
        """The verdicts of the tests that are to run again, in case they never do."""
        self._running: dict[Key, Attempt] = {}
        self._broken: set[Device] = set()
        self._failed_starts = 0

    def know(self, jobs: Sequence[Job]) -> None:
        """All of the run's tests, in pytest's order."""
        self._reruns.know(jobs)
        self._rechecks.know(jobs)

    def add(self, jobs: Sequence[Job]) -> None:
        self._alone += (job for job in jobs if job.alone)
        self.scheduler.add([job for job in jobs if not job.alone])

    def add_what_runs_alone(self, elapsed: float) -> bool:
        """Call it when no worker is left. Returns whether there is more to run."""
        if self.is_stopping:
            return False
        if not (jobs := self._reruns.next()):
            jobs, self._set_aside = self._set_aside, []
        if not jobs and self._alone:
            jobs, self._alone = self._reruns.together(self._alone), []
        if not jobs and (jobs := self._rechecks.next(elapsed)):
            log.info("%s is rechecked, after %d tests of its file", jobs[-1].key, len(jobs) - 1)
            jobs = self._reruns.together([replace(job, repeats=True) for job in jobs])
        if not jobs and (problem := self._policy.unexplained()):
            self._do(Stop(ExitCode.TESTS_FAILED, problem))
        self.scheduler.add(jobs)
        return bool(jobs)

    def settle(self) -> None:
        """No more will run, so pytest's own reports get the tests that were waiting to."""
        while self._unsettled:
            self._replay(self._unsettled.pop(next(iter(self._unsettled))))

    def role_for(self, need: Need) -> Role:
        return Role(Gpu.typical(need.target) if need.target else None, need.capability, pooled=True)

    def threads(self) -> int | None:
        """While it expects more, an earlier pass has a worker on every core."""
        return 1 if self.scheduler.expects_more else None

    def started(self, attempt: Attempt) -> None:
        self._failed_starts = 0
        attempt.waited, self.wait_to_collect = attempt.waited + self.wait_to_collect, 0.0
        self._running[attempt.job.key] = attempt
        for each in self._running.values() if len(self._running) > 1 else ():
            each.had_neighbours = True
        if not attempt.job.repeats:
            self._do(Begin(attempt.job.key))

    def finished(self, worker: Worker, finished: messages.Finished, now: float) -> None:
        if finished.broken_device:
            self._take_out(*finished.broken_device)
            worker.running.excuse = "its device is broken"
        elif finished.cause is Cause.NOT_COLLECTED and worker.is_early:
            worker.running.excuse = "an early worker did not collect it"
        worker.running.lost_a_process, worker.running.met_a_fault = finished.lost_a_child, finished.met_a_fault
        self._conclude(worker, finished.verdict, finished.cause, now)

    def fixture_failed(self, worker: Worker, failure: messages.FixtureFailed) -> None:
        fixture = structs.replace(failure.fixture, target=worker.first.key.target)
        log.info("%s failed in worker %s", fixture.key, worker.name)
        self._do(Record(fixture))
        self._replay(orders.ReplayFixture(fixture))
        if worker.attempt and failure.spoils_the_test:
            worker.attempt.excuse = f"{fixture.id} had ruined its worker"

    def died(self, worker: Worker, report: CrashReport, now: float) -> None:
        blamed, worker.teardown = worker.teardown, None
        if blamed and blamed.fixture:
            fixture = structs.replace(
                blamed.fixture, outcome=report.outcome, message=report.explain("Tearing this down, the worker")
            )
            self.fixture_failed(worker, messages.FixtureFailed(fixture, spoils_the_test=not blamed.test))
        if worker.attempt and blamed and blamed.test:
            self._conclude(worker, blamed.test, blamed.cause, now)
        elif worker.attempt:
            verdict = worker.attempt.crashed(report, tuple(device.id for device in worker.pin), now)
            killed = Cause.OUT_OF_MEMORY if report.oom_killed else Cause.KILLED
            aborted = Cause.SANITIZER if report_in(report.stderr) else cause_of_abort(report.stderr)
            cause = killed if report.status == -signal.SIGKILL else aborted
            worker.attempt.lost_a_process = (
                report.oom_killed and report.status == -signal.SIGKILL and not report.overdue
            )
            self._conclude(worker, verdict, None if report.overdue else cause, now, report)
        elif report.status and not (blamed and blamed.fixture):
            # No test is blamed, but what would have failed plain pytest fails the run.
            problem = report.explain(f"after its last test, worker {worker.name}")
            harmless = report.status == -signal.SIGKILL or worker.excused
            self._do(Note(problem) if harmless else Stop(ExitCode.TESTS_FAILED, problem))

    def failed_to_start(self, problem: str, *, hopeless: bool) -> None:
        self._failed_starts += 1
        if hopeless or self._failed_starts >= _MOST_FAILED_STARTS:
            self.is_stopping = True
            self._do(Stop(ExitCode.INTERNAL_ERROR, f"workers can't start: {problem}"))
        else:
            self._do(Note(problem))

    def stopping(self, worker: Worker | None, stopping: messages.Stopping, now: float) -> None:
        self.is_stopping = True
        self._do(Stop(stopping.exit_code, stopping.reason))

    def drop_impossible(self) -> None:
        if self._broken and self.scheduler.drop_impossible():
            lost = ", ".join(sorted(map(str, self._broken)))
            self._do(Stop(ExitCode.MISSING, f"no working device is left for some tests, after losing {lost}"))

    def _conclude(
        self, worker: Worker, verdict: Verdict, cause: Cause | None, now: float, crash: CrashReport | None = None
    ) -> None:
        attempt = worker.end_attempt()
        job, verdict = attempt.job, attempt.measured(verdict, worker.name, now)
        del self._running[job.key]
        self.scheduler.packing.learn(job, verdict)
        self.has_had_failures |= verdict.outcome.is_failure or bool(attempt.excuse)
        if verdict.outcome.is_failure and cause not in (Cause.NOT_COLLECTED, Cause.KILLED) and not job.repeats:
            self._rechecks.failed(job, Company(attempt.had_neighbours, worker.has_run, len(worker.has_run)))
        worker.has_run.append(job.key)
        replay = orders.ReplayTest(
            job.key, verdict.outcome.is_failure, attempt.location, attempt.transcript, verdict.seconds, crash
        )
        if job.repeats:
            self._repeated(job, verdict, replay)
            return
        if verdict.outcome is Outcome.SKIPPED and self._reruns.is_waiting_for_one_of(job.key) and not self.is_stopping:
            ruling: Verdict | Again = Again(
                job, When.ALONE, "it may have skipped for want of a test that runs again", None
            )
        else:
            crowded_out = attempt.lost_a_process and attempt.had_neighbours
            around = Circumstances(cause, worker.has_shared, attempt.excuse, self.is_stopping, crowded_out)
            if attempt.met_a_fault or (crash and cause is Cause.DEVICE_ERROR):
                is_shared = worker.has_shared and any(backend_of(device).shares_faults() for device in worker.pin)
                around = replace(around, ruined=True, faults_are_shared=is_shared)
            ruling = self._policy.rule(job, verdict, around)
        standing = ruling.meanwhile if isinstance(ruling, Again) else ruling
        earlier = self._unsettled.pop(job.key, None)
        if standing and earlier and standing.outcome is not verdict.outcome:
            replay = earlier
        if isinstance(ruling, Again):
            self._run_again(ruling, replay)
        else:
            self._record(self._rechecks.concluded(job, ruling))
            self._replay(replay)

    def _run_again(self, again: Again, replay: orders.ReplayTest) -> None:
        job = again.job
        log.info("%s runs again: %s", job.key, again.why)
        if again.meanwhile:
            self._unsettled[job.key] = replay
        self._do(Record(again.meanwhile) if again.meanwhile else Withdraw(job.key))
        if again.when in (When.ALONE, When.ON_ITS_OWN) or self._reruns.chain_of(job.key):
            self._reruns.add(job, on_its_own=again.when is When.ON_ITS_OWN)
            self._set_aside += self.scheduler.set_aside() if self._stops_at_failures else ()
        elif again.when is When.AT_ONCE:
            self.scheduler.put_back(replace(self._reruns.apart(job), fresh=True))
        else:
            self.scheduler.add([replace(self._reruns.apart(job), fresh=False)])

    def _repeated(self, job: Job, verdict: Verdict, replay: orders.ReplayTest) -> None:
        """A test that passed before and fails now has failed."""
        if self.is_stopping:
            return
        if rechecked := self._rechecks.heard(job, verdict):
            self._record(rechecked)
        elif verdict.outcome.is_failure and not self._reruns.has_failed(job.key):
            self._record(verdict.after((self._reruns.first_try(job.key),)))
            self._replay(replay)

    def _record(self, verdict: Verdict) -> None:
        if verdict.outcome.is_failure:
            verdict = structs.replace(verdict, runs_with=tuple(job.id for job in self._reruns.chain_of(verdict.key)))
        self._reruns.concluded(verdict)
        self._do(Record(self.amend(verdict)))

    def _replay(self, replay: orders.Replay) -> None:
        self.failures_to_replay += isinstance(replay, orders.ReplayFixture) or replay.failed
        self._tell_the_reporter(replay)

    def _take_out(self, device: Device, problem: str) -> None:
        if device not in self._broken:
            self._broken.add(device)
            self.scheduler.remove_device(device)
            self._do(Note(f"{device} was taken out of the run, as it fails every fresh process: {problem}"))
