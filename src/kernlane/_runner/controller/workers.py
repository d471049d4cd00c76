"""The live workers: carries the schedulers' decisions out, and tells each pass what becomes of its tests. Pure."""

from collections.abc import Callable

from kernlane._os.log import log
from kernlane._runner.controller.events import Action, Send
from kernlane._runner.controller.passes import Pass
from kernlane._runner.controller.worker import Worker
from kernlane._runner.protocol import messages, orders
from kernlane._runner.protocol.crash import CrashReport
from kernlane._runner.protocol.limits import Limits
from kernlane._runner.scheduler import decisions
from kernlane._util.exhaustive import assert_never


class Workers(dict[int, Worker]):
    def __init__(
        self, limits: Limits, do: Callable[[Action], None], tell_the_reporter: Callable[[orders.ToReporter], None]
    ) -> None:
        self._limits, self._do, self._tell_the_reporter = limits, do, tell_the_reporter
        self._configured: messages.Configured | None = None

    def pending(self) -> list[Worker]:
        """Those that wait for their template."""
        return [worker for worker in self.values() if worker.index is None]

    def carry_out(self, owner: Pass, decision: decisions.Decision, now: float) -> None:
        if isinstance(decision, decisions.Start):
            self[decision.worker] = Worker(decision, owner, self._limits)
            return
        worker = self[decision.worker]
        match decision:
            case decisions.Assign():
                worker.assigned.append(decision)
                self.send_test(worker, now)
            case decisions.Grant():
                worker.running.granted(now)
                self._answer(worker, orders.Grant(), now)
            case decisions.Rest():
                self._answer(worker, orders.Rest(), now)
            case decisions.Retire():
                self.retire(worker, now)
            case _:
                assert_never(decision)

    def configure(self, configured: messages.Configured | None) -> None:
        """``None`` once that reporter has gone, since the next may empty its temporary folder."""
        waiting, self._configured = () if self._configured else self.values(), configured
        for worker in waiting:
            self.introduce(worker)

    def introduce(self, worker: Worker) -> None:
        """The suite's hooks for xdist may add to its identity."""
        if self._configured and worker.index is not None and not worker.is_introduced:
            self._tell_the_reporter(orders.Introduce(worker.number, worker.name))

    def introduced(self, answer: messages.Introduced) -> None:
        """A name that is used again gets a new temporary folder, since pytest empties the one that it is given."""
        if self._configured and (worker := self.get(answer.worker)):
            worker.is_introduced = True
            folder = self._configured.basetemp / f"{worker.name}-{worker.number}"
            self._do(Send(worker.number, orders.Identity(answer.workerinput, folder)))

    def has_left(self, worker: Worker) -> None:
        """It keeps its claim until it has exited, since its context takes up room until then."""
        if not worker.attempt and not worker.assigned and worker.workeroutput is not None:
            worker.overdue, worker.excused = "has left", True
            self._say_gone(worker, None)

    def exited(self, worker: Worker, report: CrashReport) -> None:
        self.forget(worker)
        self._say_gone(worker, f"the worker {report.cause}" if worker.workeroutput is None else None)

    def _say_gone(self, worker: Worker, error: str | None) -> None:
        if self._configured and worker.is_introduced and not worker.view.role.precompiles:
            self._tell_the_reporter(orders.Gone(worker.number, worker.workeroutput, error))

    def send_test(self, worker: Worker, now: float) -> None:
        order = worker.assigned[-1]
        if order.waited:
            log.info("%s waited %.2f s for room on its device", order.job.key, order.waited)
        if order.held_up:
            log.info("%s waited %s", order.job.key, order.held_up)
        then, chain = order.then.id if order.then else None, order.job.group if order.job.ordered else None
        self._answer(worker, orders.Run(order.job.id, then, worker.owner.threads(), chain), now)
        if not worker.attempt:
            worker.clock.allow(self._limits.start, now)

    def hear(self, worker: Worker, request: messages.FromATest, now: float, wall_time: float) -> None:
        owner, scheduler = worker.owner, worker.owner.scheduler
        match request:
            case messages.Started():
                worker.running.host.resident = request.resident
                scheduler.packing.started(worker.number, request.resident)
                owner.started(worker.running)
            case messages.Asking():
                scheduler.packing.room.ended(worker.number, worker.running.host.keep(request.kept_on_host), now)
                scheduler.asked(worker.number)
            case messages.Acquiring():
                scheduler.acquiring(worker.number, wall_time)
            case messages.Released():
                scheduler.released(worker.number)
            case messages.FixtureFailed():
                owner.fixture_failed(worker, request)
            case messages.Finished():
                worker.running.host.own_peak = request.peak_on_host
                scheduler.packing.room.ended(worker.number, worker.running.host.keep(request.kept_on_host), now)
                scheduler.measured(worker.number, worker.running.job, request.cost, wall_time)
                owner.finished(worker, request, now)
                worker.has_shared = worker.shares
                if request.retiring:
                    log.info("worker %s is unfit for another test after %s", worker.name, request.verdict.id)
                    self.retire(worker, now, excused=request.is_ruined)
                else:
                    scheduler.finished(worker.number, request.kept)
            case _:
                assert_never(request)

    def retire(self, worker: Worker, now: float, *, excused: bool = False) -> None:
        """One that is collecting finishes first: a kill could leave a file that it generates half written."""
        if worker.index is None:
            self.forget(worker)
            return
        worker.excused |= excused
        worker.owner.scheduler.leaving(worker.number)
        self._do(Send(worker.number, orders.Retire()))
        if worker.ready:
            worker.clock.allow(self._limits.exit, now)

    def forget(self, worker: Worker) -> None:
        """The jobs that it has not started go back, but for that of being an early worker."""
        jobs = (order.job for order in worker.assigned)
        worker.owner.scheduler.gone(worker.number)
        worker.owner.scheduler.put_back(*(job for job in jobs if not (worker.is_early and job is worker.first)))
        del self[worker.number]

    def _answer(self, worker: Worker, order: orders.ToWorker, now: float) -> None:
        self._do(Send(worker.number, order))
        worker.clock.resume(now)
