"""One revision's side of a comparison: its templates, and a worker that times what it is told to."""

import itertools
import select
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from kernlane._commands.bench.scores import Card
from kernlane._commands.bench.sides import Side
from kernlane._commands.bench.worker_plugin import Benchmarking
from kernlane._devices.device import Pin
from kernlane._devices.leasing import leased_environment
from kernlane._devices.ledger import POLL_SECONDS, Lease
from kernlane._model.causes import Cause
from kernlane._model.errors import ExitCode, KernlaneError
from kernlane._model.results import Outcome, Verdict
from kernlane._os.files import remove
from kernlane._plan import Plan, Role
from kernlane._plugin.fixtures.timing import times_in
from kernlane._runner.controller.child import Child, Forks, ForkServer
from kernlane._runner.controller.fatal_imports import FatalImports
from kernlane._runner.controller.peer import Peer
from kernlane._runner.controller.preloading import Preloading
from kernlane._runner.protocol import messages, orders
from kernlane._runner.protocol.crash import CrashReport
from kernlane._runner.protocol.limits import Limits
from kernlane._runner.scheduler.backlog import Job
from kernlane._runner.scheduler.decisions import Assign
from kernlane._state.journal import Journal, read_journal


class Stopped(KernlaneError):
    """A revision's pytest gave up, as on a bad argument or a broken conftest."""

    def __init__(self, side: str | None, code: int, reason: str) -> None:
        super().__init__(f"in the {side} revision: {reason}")
        self.exit_code = next((known for known in ExitCode if known == code and code), ExitCode.INTERNAL_ERROR)


@dataclass(frozen=True)
class _Process:
    setup: orders.Setup
    child: Child
    peer: Peer


class Contender:
    """Each worker collects for itself, so that no round inherits another's state. Only workers need the lease."""

    def __init__(self, side: Side, plan: Plan, env: Mapping[str, str], caches: Path, card: Card) -> None:
        """`caches` holds those of its JITs."""
        self.side = side
        self.plan = plan
        self.card = card
        self.verdicts: list[Verdict] = []
        """Of the files that gave no test, in the last worker's collection."""
        self.loaded: set[str] = set()
        self._caches = caches
        self._own_ids: dict[str, str] = {}
        self._limits = Limits.of(plan.request)
        self._fatal = FatalImports()
        self._preloading = Preloading(plan.project.settings.preload)
        self._numbers = itertools.count()
        self._preloader: _Process | None = None
        self._worker: _Process | None = None
        self._leaving: list[Child] = []
        self._templates: list[Child] = []
        self._seat: tuple[Lease, Pin]
        plan.save()
        self._server = ForkServer.executed(plan, env, side.folder)

    def seat(self, lease: Lease, pin: Pin) -> None:
        self._seat = lease, pin

    def await_imports(self) -> Forks:
        """Gives the template for the next worker. A module that spoils it is named, and left to the workers."""
        while modules := self._preloading.modules:
            setup = orders.Preloader(next(self._numbers), env=dict(self._preloading.settings), preload=modules)
            if self._preloader and structs.replace(self._preloader.setup, number=setup.number) == setup:
                return self._preloader.child.forks
            preloader = self._spawn(setup, self._server.forks)
            self._templates.append(preloader.child)
            match next(self._hear(preloader)):
                case messages.Unforkable(problem) | CrashReport(cause=problem):
                    self._preloading.leave_out(module := preloader.peer.collecting or modules[0])
                    Journal(self.plan.journal).note(f"{module} is not preloaded, so each worker imports it: {problem}")
                case _:
                    self._preloader = preloader
        return self._server.forks

    def start(self) -> _Process:
        if not self._worker:
            forks, (lease, pin), number = self.await_imports(), self._seat, next(self._numbers)
            role = Role(pooled=True, devices=pin, has_every_file=self.plan.side != "base")
            env, fatal = leased_environment(lease, pin), dict(self._fatal.problems)
            self._worker = self._spawn(orders.Worker(number, role, env, fatal, (Benchmarking,), pin), forks, lease)
            inputs = {"workerid": "gw0", "workercount": 1, "testrunuid": self.plan.scratch.name}
            self._worker.child.channel.send(orders.Identity(inputs, self.plan.scratch / f"tmp-{number}"))
        return self._worker

    def collect(self) -> Sequence[str]:
        """Wait until a worker has collected, and give its benchmarks."""
        worker = self.start()
        match next(self._hear(worker)):
            case messages.Ready() as ready:
                self.verdicts = worker.peer.uncollected
                self._preloading.learn(ready)
                self._own_ids = {self.side.common_id(test.id): test.id for test in ready.tests}
                return list(self._own_ids)
            case messages.PreloadedTooSoon() as too_soon:
                self._preloading.correct(too_soon)
            case CrashReport() as report if worker.peer.collecting:
                self._fatal.died_at(worker.peer.collecting, report)
            case CrashReport() as report:
                raise Stopped(self.plan.side, max(report.status, 0), report.explain("pytest"))
        self.kill()
        return self.collect()

    def time(self, test: str) -> None:
        """Run one benchmark, and mark the card. Afterwards the worker holds no fixture, and so little memory."""
        if not self.start().peer.ready:
            self.collect()
        worker, own_id = self.start(), self._own_ids.get(test, test)
        worker.peer.assigned.append(Assign(worker.peer.number, Job(own_id), None, 0.0))
        worker.peer.clock.allow(self._limits.start, time.monotonic())
        worker.child.channel.send(orders.Run(own_id))
        verdict = structs.replace(self._verdict_of(worker), id=test)
        self.card.add(verdict, times_in(test, verdict.properties))

    def _verdict_of(self, worker: _Process) -> Verdict:
        """The worker has the device to itself, so whatever it asks for is settled at once."""
        heard, fixture = self._hear(worker), None
        while not isinstance(request := next(heard), messages.Finished | CrashReport):
            if isinstance(request, messages.FixtureFailed):
                fixture = request.fixture
            elif isinstance(request, messages.Asking | messages.Acquiring):
                worker.child.channel.send(orders.Rest() if isinstance(request, messages.Asking) else orders.Grant())
                worker.peer.clock.resume(time.monotonic())
        if isinstance(request, CrashReport):
            self.kill()
            return Verdict("", Outcome.CRASHED, request.explain("The worker"))
        self.loaded |= set(worker.peer.end_attempt().used.modules)
        if request.retiring:
            self.stop()
        if request.cause is Cause.NOT_COLLECTED:
            return Verdict("", Outcome.ERROR, "this round's worker did not collect it. Give it an id that is stable.")
        return request.verdict.or_worse(fixture) if fixture else request.verdict

    def has_kernels(self) -> bool:
        return any(path.is_file() for path in self._caches.rglob("*"))

    def forget_kernels(self) -> None:
        """The modules are preloaded again, since one of them may have put something in the caches."""
        self.stop()
        remove(self._caches)
        self._preloader = None

    def _spawn(self, setup: orders.Setup, forks: Forks, lease: Lease | None = None) -> _Process:
        peer = Peer(setup.number, self._limits)
        peer.clock.allow(self._limits.start, time.monotonic())
        return _Process(setup, Child(self.plan, setup, forks, lease.descriptor if lease else None), peer)

    def _hear(self, process: _Process) -> Iterator[messages.Request | CrashReport]:
        """What it says that calls for a decision, and last its crash report. `Peer` keeps track of the rest."""
        child, peer = process.child, process.peer
        while True:
            now, ended = time.monotonic(), child.process.wait(0)
            for request in filter(None, (peer.hear(message, now) for message in child.arrived())):
                if isinstance(request, messages.Stopping):
                    first = read_journal(self.plan.journal).stop or (request.exit_code, request.reason)
                    raise Stopped(self.plan.side, *first)
                yield request
            if ended:
                yield peer.explained(child.crash_report(child.process.status()))
                return
            if peer.time_out(now):
                child.dump_stacks()
            if child.has_dumped():
                child.process.signal(signal.SIGKILL)
            talking = [] if child.channel.ended else [child.channel.fileno()]
            select.select([child.process.fileno(), *talking], [], [], POLL_SECONDS)

    def dismiss(self) -> None:
        """The next worker may start while this one leaves."""
        if self._worker:
            self._worker.child.channel.send(orders.Retire())
            self._leaving.append(self._worker.child)
            self._worker = None

    def await_exits(self, *, patiently: bool = True) -> None:
        while self._leaving:
            process = self._leaving[-1].process
            process.wait(self._limits.exit if patiently else 0)
            process.signal(signal.SIGKILL)
            process.status()
            self._leaving.pop().close()

    def stop(self) -> None:
        self.dismiss()
        self.await_exits()

    def kill(self) -> None:
        self.dismiss()
        self.await_exits(patiently=False)

    def close(self) -> None:
        self._leaving[:0] = self._templates
        self.kill()
        self._server.close()
