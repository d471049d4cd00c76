"""``--compile-ahead``: a pass that runs each test on a stand-in, with no lease, and then hands it to the test pass."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from msgspec import structs

from kernlane._devices.device import Need
from kernlane._jits.warm_cache import WarmCache
from kernlane._model.results import Span, Verdict
from kernlane._os.log import log
from kernlane._plan import Plan, Role
from kernlane._runner.controller.attempt import Attempt
from kernlane._runner.controller.events import Action, Note
from kernlane._runner.controller.passes import Pass
from kernlane._runner.controller.testing import TestPass
from kernlane._runner.controller.worker import Worker
from kernlane._runner.protocol import messages
from kernlane._runner.protocol.crash import CrashReport
from kernlane._runner.scheduler.backlog import Job
from kernlane._runner.scheduler.scheduler import Scheduler
from kernlane._runner.worker.precompile import Precompiling
from kernlane._standin.gpu import Gpu

_MOST_FAILED_STARTS = 3


class PrecompilePass(Pass):
    """Whatever becomes of a test here, it is handed over, and has no verdict from this pass."""

    plugins = (Precompiling,)

    def __init__(
        self, plan: Plan, scheduler: Scheduler, tests: TestPass, cache: WarmCache, do: Callable[[Action], None]
    ) -> None:
        self.scheduler = scheduler
        self._devices, self._tests, self._cache, self._do = plan.devices, tests, cache, do
        self._failed_starts = 0
        self._waiting: dict[str, Job] = {}
        self._spans: dict[str, Span] = {}
        self._warm: set[str] = set()
        self._held: dict[str | None, list[Job]] = {}
        """Jobs that are handed over only together: a group's, and under ``None`` those with a capability."""
        tests.amend = self._amend

    def add(self, jobs: Sequence[Job]) -> None:
        own = []
        for job in jobs:
            target = next((device.target for device in self._devices if job.need.fits(device)), None)
            if job.need.target or not target:
                continue
            if self._cache.is_warm(job.id):
                self._warm.add(job.id)
            else:
                self._waiting[job.id] = job
                own.append(replace(job, need=Need(capability=job.need.capability, target=target)))
        self.scheduler.add(own)
        for job in jobs:
            if job.group or job.need.capability:
                self._held.setdefault(None if job.need.capability else job.group, []).append(job)
        self._hand_over([job for job in jobs if job.id not in self._waiting])

    def role_for(self, need: Need) -> Role:
        """The stand-in takes after the real GPU, since a kernel may be specialised on any of it."""
        real = next(device for device in self._devices if device.target == need.target)
        assert need.target
        multiprocessors = real.multiprocessors or Gpu.typical(need.target).multiprocessors
        gpu = Gpu(need.target, real.model, real.memory, multiprocessors)
        return Role(gpu, need.capability, pooled=True, precompiles=True)

    def started(self, attempt: Attempt) -> None:
        self._failed_starts = 0

    def finished(self, worker: Worker, finished: messages.Finished, now: float) -> None:
        self._release(worker, now)

    def fixture_failed(self, worker: Worker, failure: messages.FixtureFailed) -> None:
        log.info("while precompiling, %s failed", failure.fixture.id)

    def died(self, worker: Worker, report: CrashReport, now: float) -> None:
        if worker.attempt:
            self._do(Note(f"compiling {worker.attempt.job.id} ahead, the worker {report.cause}"))
            self._release(worker, now)

    def stopping(self, worker: Worker | None, stopping: messages.Stopping, now: float) -> None:
        if worker and worker.attempt:
            self._release(worker, now)

    def failed_to_start(self, problem: str, *, hopeless: bool) -> None:
        self._failed_starts += 1
        if self._waiting and (hopeless or self._failed_starts >= _MOST_FAILED_STARTS):
            self._do(Note(f"the remaining tests are not compiled ahead: {problem}"))
            jobs, self._waiting = list(self._waiting.values()), {}
            self._hand_over(jobs)
        if not self._waiting:
            self.scheduler.drop_backlog()

    def _release(self, worker: Worker, now: float) -> None:
        """A test that did not get to its end is indexed too, or every run would wait for it."""
        attempt = worker.end_attempt()
        self._cache.record(attempt.job.id, (attempt.job.file, *attempt.used.files), attempt.used.modules)
        for problem in attempt.used.problems:
            self._do(Note(f"some kernels are not compiled ahead: {problem}"))
        if job := self._waiting.pop(attempt.job.id, None):
            self._spans[job.id] = Span("ahead", attempt.began, now, worker.name)
            self._hand_over([job])

    def _amend(self, verdict: Verdict) -> Verdict:
        """Adds the time of its precompiling, and learns where the index was wrong."""
        if verdict.kernels_under_lease and verdict.id in self._warm:
            self._cache.forget(verdict.id)
        span = self._spans.pop(verdict.id, None)
        return structs.replace(verdict, spans=(span, *verdict.spans)) if span else verdict

    def _hand_over(self, jobs: Sequence[Job]) -> None:
        ready = [job for job in jobs if not (job.group or job.need.capability)]
        for name in {job.group for job in jobs if job.group} & self._held.keys():
            if not any(member.id in self._waiting for member in self._held[name]):
                ready += self._held.pop(name)
        if not self._waiting:
            ready += self._held.pop(None, [])
        if ready:
            self._tests.add(ready)
        self._tests.scheduler.expects_more = bool(self._waiting)
