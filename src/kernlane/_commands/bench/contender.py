"""One revision's side of a comparison: a fork server, and a worker that times what it is told to."""

import itertools
import select
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kernlane._commands.bench.scores import Card
from kernlane._commands.bench.sides import Side
from kernlane._devices.device import Pin
from kernlane._devices.leasing import leased_environment
from kernlane._devices.ledger import POLL_SECONDS, Lease
from kernlane._model.errors import ExitCode, KernlaneError
from kernlane._model.results import Outcome, Verdict
from kernlane._os.files import remove
from kernlane._plan import Plan
from kernlane._plugin.fixtures.timing import times_in
from kernlane._pool import messages
from kernlane._pool.forkserver import ForkServer
from kernlane._pool.handle import Handle
from kernlane._pool.limits import Limits
from kernlane._pool.preload import modules_to_preload
from kernlane._state.journal import Journal, read_journal


class Stopped(KernlaneError):
    """A revision's pytest gave up, as on a bad argument or a broken conftest."""

    def __init__(self, side: str | None, code: int, reason: str) -> None:
        super().__init__(f"in the {side} revision: {reason}")
        self.exit_code = next((known for known in ExitCode if known == code and code), ExitCode.INTERNAL_ERROR)


class Contender:
    """It starts importing at once, and needs the lease only from `seat` on."""

    def __init__(self, side: Side, plan: Plan, env: Mapping[str, str], caches: Path, card: Card) -> None:
        """`caches` holds those of its JITs."""
        self.side = side
        self.plan = plan
        self.card = card
        self.verdicts: list[Verdict] = []
        """Of the files that gave no test, in the last worker's collection."""
        self.loaded: set[str] = set()
        self._caches = caches
        self._journal = Journal(plan.journal)
        self._own_ids: dict[str, str] = {}
        self._limits = Limits.of(plan.request)
        self._fatal_imports: dict[str, str] = {}
        self._worker: Handle | None = None
        self._leaving: list[Handle] = []
        self._started = itertools.count()
        self._seat: tuple[Lease, Pin]
        plan.save()
        modules = modules_to_preload(plan.project, plan.paths)
        self._server = ForkServer(plan, modules, env, folder=side.folder)

    def seat(self, lease: Lease, pin: Pin) -> None:
        self._seat = lease, pin
        self.plan = replace(self.plan, devices=pin, name="seated")
        self.plan.save()

    def await_imports(self) -> None:
        while not self._server.is_ready(POLL_SECONDS, self._limits.start, self._journal):
            pass

    def start(self) -> Handle:
        if not self._worker:
            self.await_imports()
            self._worker = Handle(0, self._brief(), self._server, self._seat[0])
            self._worker.allow(self._limits.first_import)
        return self._worker

    def collect(self) -> Sequence[str]:
        """Wait until a worker has collected, and give its benchmarks."""
        self.verdicts = []
        worker = self.start()
        for message in self._hear(worker):
            match message:
                case messages.Ready(tests):
                    worker.ready = True
                    self._own_ids = {self.side.common_id(test.id): test.id for test in tests}
                    return list(self._own_ids)
                case messages.Judged(verdict):
                    self.verdicts.append(verdict)
                case messages.Collecting(node):
                    worker.collecting = node
                    worker.capture_files += worker.channel.take_descriptors()
                    worker.allow(self._limits.first_import)
                case messages.Settings(changes):
                    self.kill()
                    self._server.restart_with(changes)
                    break
                case int(status):
                    self._died_collecting(worker, status)
        return self.collect()

    def _died_collecting(self, worker: Handle, status: int) -> None:
        problem = worker.remains(status).explain("Importing this, the worker" if worker.collecting else "pytest")
        self.kill()
        if not worker.collecting:
            raise Stopped(self.plan.side, max(status, 0), problem)
        self._fatal_imports[worker.collecting] = problem

    def time(self, test: str) -> None:
        """Run one benchmark, and mark the card. Afterwards the worker holds no fixture, and so little memory."""
        if not self.start().ready:
            self.collect()
        worker = self.start()
        worker.channel.send(messages.Run(self._own_ids.get(test, test), None))
        worker.allow(self._limits.start)
        verdict = Verdict(test, Outcome.ERROR, "this round's worker did not collect it. Give it an id that is stable.")
        for message in self._hear(worker):
            match message:
                case messages.Judged():
                    verdict = replace(message.verdict, id=test)
                case messages.Loaded(files):
                    self.loaded |= files
                case messages.Finished(spent=True):
                    self.stop()
                    break
                case messages.Finished():
                    break
                case int(status):
                    verdict = Verdict(test, Outcome.CRASHED, worker.remains(status).explain("The worker"))
                    self.kill()
                case _:
                    _answer(worker, message)
        self.card.add(verdict, times_in(test, verdict.properties))

    def has_kernels(self) -> bool:
        return any(path.is_file() for path in self._caches.rglob("*"))

    def forget_kernels(self) -> None:
        """The server starts again, since a preloaded module may have put something in the caches."""
        self.stop()
        remove(self._caches)
        self._server.restart_with({})

    def _hear(self, worker: Handle) -> Iterator[object]:
        """Its messages, and last its exit status."""
        while True:
            now, ended = time.monotonic(), worker.process.wait(0)
            for message in worker.channel.arrived():
                if isinstance(message, messages.Stopping):
                    first = read_journal(self.plan.journal).stop or (message.exit_code, message.reason)
                    raise Stopped(self.plan.side, *first)
                if not worker.overdue:
                    yield message
            if ended:
                yield worker.process.status()
                return
            worker.enforce_clock(now)
            talking = [] if worker.channel.ended else [worker.channel.fileno()]
            select.select([worker.process.fileno(), *talking], [], [], POLL_SECONDS)

    def dismiss(self) -> None:
        """The next worker may start while this one leaves."""
        if self._worker:
            self._worker.channel.send(messages.Quit())
            self._leaving.append(self._worker)
            self._worker = None

    def await_exits(self, *, patiently: bool = True) -> None:
        while self._leaving:
            worker = self._leaving[-1]
            worker.process.wait(self._limits.exit if patiently else 0)
            worker.process.signal(signal.SIGKILL)
            worker.process.status()
            self._leaving.pop().close()

    def stop(self) -> None:
        self.dismiss()
        self.await_exits()

    def kill(self) -> None:
        self.dismiss()
        self.await_exits(patiently=False)

    def close(self) -> None:
        self.kill()
        self._server.close()

    def _brief(self) -> messages.Brief:
        lease, pin = self._seat
        return messages.Brief(
            name=str(self.plan.side),
            env=leased_environment(lease, pin),
            identity={"workerid": "gw0", "workercount": 1, "testrunuid": self.plan.scratch.name},
            pin=pin,
            plan=self.plan.file,
            basetemp=self.plan.scratch / f"tmp-{next(self._started)}",
            stacks=self.plan.scratch / "stacks",
            lists_tests=True,
            fatal_imports=dict(self._fatal_imports),
        )


def _answer(worker: Handle, message: object) -> None:
    match message:
        case messages.Started(_, seconds) | messages.Allow(seconds):
            worker.allow(seconds)
        case messages.Asking():
            worker.channel.send(messages.Wait())
        case messages.Acquiring():
            worker.channel.send(messages.Granted())
