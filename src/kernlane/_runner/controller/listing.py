"""The first phase of a run: has the tests listed for each target, and turns the lists into jobs. Pure."""

import signal
from collections.abc import Callable

from msgspec import structs

from kernlane._devices.backends import backend_of
from kernlane._model.targets import Target
from kernlane._os.log import log
from kernlane._plan import Plan
from kernlane._runner.controller.events import Action, Note, Record, Select, Signal
from kernlane._runner.controller.templates import Template, Templates
from kernlane._runner.controller.testing import TestPass
from kernlane._runner.controller.worker import Worker
from kernlane._runner.controller.workers import Workers
from kernlane._runner.protocol import messages, orders
from kernlane._runner.scheduler.autoscale import Autoscale
from kernlane._runner.scheduler.backlog import Job
from kernlane._runner.scheduler.jobs import early_jobs, jobs_for, listing_jobs, uncompiled_requirements

_FORK_SECONDS = 0.1


class Listing:
    """Early workers are a bet that imports can run side by side. After an error, the tests are listed again alone."""

    def __init__(
        self, plan: Plan, tests: TestPass, templates: Templates, workers: Workers, do: Callable[[Action], None]
    ) -> None:
        self._plan, self._tests, self._templates, self._workers, self._do = plan, tests, templates, workers, do
        self._targets: tuple[Target | None, ...] = plan.request.compile_only or (None,)
        self._listed: dict[Target | None, messages.Ready] = {}
        self._early_workers: int | None = None
        tests.add(listing_jobs(plan))
        tests.scheduler.expects_more = True

    def start_early_workers(self, how_many: Callable[[], int]) -> None:
        if self._early_workers is None and self._templates.workers_collect:
            self._early_workers = max(0, how_many() - 1)  # The lister is a worker too.
            log.info("early workers, which collect while the tests are listed: %d", self._early_workers)
            self._tests.add(early_jobs(self._plan, self._early_workers))

    def holds_back(self, worker: Worker) -> bool:
        """Whether its listing has to wait until the early workers have gone."""
        is_alone = not any(other.is_early for other in self._workers.values())
        return worker.wants_a_listing and self._early_workers == 0 and not is_alone

    def ready(self, lister: Worker | Template, now: float) -> list[Job] | None:
        """The jobs, once every target's tests are listed, and so its toolchain has been checked."""
        assert lister.ready
        if self._early_workers and any(verdict.outcome.is_failure for verdict in lister.uncollected):
            self._start_again_alone(lister, now)
            return None
        for holder in [
            each for each in self._workers.values() if each.wants_a_listing and each.target == lister.target
        ]:
            self._tests.wait_to_collect += holder.assigned.pop().waited if holder.assigned else 0.0
            if holder.index is None:
                self._workers.forget(holder)
        self.record_errors(lister)
        self._listed[lister.target] = lister.ready
        return self._select(lister, now) if len(self._listed) == len(self._targets) else None

    def record_errors(self, lister: Worker | Template) -> None:
        for verdict in lister.uncollected:
            self._do(Record(structs.replace(verdict, target=str(lister.target) if lister.target else None)))
        self._templates.tell_the_reporter(orders.ReplayCollection(lister.transcript))

    def _start_again_alone(self, lister: Worker | Template, now: float) -> None:
        log.info("collecting again with no early worker, since the errors may come from imports that raced")
        self._early_workers = 0
        self._tests.scheduler.drop_backlog()
        for worker in [worker for worker in self._workers.values() if worker.is_early or worker is lister]:
            self._workers.retire(worker, now, excused=True)
        if isinstance(lister, Template):
            lister.excused = True
            self._do(Signal(lister.number, signal.SIGKILL))
        else:
            self._templates.preloader_for(lister, now)  # It imports none of the suite, so it need not wait to be alone.

    def _select(self, lister: Worker | Template, now: float) -> list[Job]:
        jobs = [job for each in self._targets for job in jobs_for(self._listed[each].tests, self._plan, each)]
        log.info("tests selected: %d", len(jobs))
        self._do(Select([job.key for job in jobs]))
        self._tests.know(jobs)
        self._templates.tell_the_reporter(orders.Selected(len(jobs), self._listed[self._targets[0]].deselected))
        for note in uncompiled_requirements(
            [test for each in self._listed.values() for test in each.tests], self._plan
        ):
            self._do(Note(note))
        scheduler = self._tests.scheduler
        scheduler.expects_more = False
        scheduler.drop_backlog()  # Early workers that found no room.
        start_up = now - lister.born if self._templates.workers_collect else _FORK_SECONDS
        scheduler.autoscale = Autoscale(start_up, any(backend_of(each).sees_contexts for each in self._plan.devices))
        return jobs
