"""Where each worker is forked from, and so how often the suite is imported. Pure."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from msgspec import structs

from kernlane._devices.device import pinned_environment
from kernlane._jits.libraries import PRELOADABLE
from kernlane._model.errors import ExitCode
from kernlane._model.targets import Target
from kernlane._os.log import log
from kernlane._plan import Plan
from kernlane._runner.controller.events import Action, Note, Send, Spawn
from kernlane._runner.controller.fatal_imports import FatalImports
from kernlane._runner.controller.peer import Peer
from kernlane._runner.controller.preloading import Preloading
from kernlane._runner.controller.worker import View, Worker
from kernlane._runner.protocol import messages, orders
from kernlane._runner.protocol.crash import CrashReport
from kernlane._runner.protocol.limits import Limits
from kernlane._runner.protocol.orders import FIRST_REPORTER, WORKER_COUNT
from kernlane._state.collection import LastCollection


class Template(Peer):
    """The reporter, a collector or a preloader."""

    def __init__(self, setup: orders.Setup, limits: Limits, view: View | None = None) -> None:
        super().__init__(setup.number, limits)
        self.setup = setup
        self.is_reporter = isinstance(setup, orders.Reporter)
        self.view = view

    @property
    def target(self) -> Target | None:
        return self.view.role.standin.target if self.view and self.view.role.standin else None


class Templates:
    """Each view of the devices gets a collector. Once one is unforkable, workers collect for themselves."""

    def __init__(
        self,
        plan: Plan,
        opened: messages.Opened,
        env: Mapping[str, str],
        last: LastCollection,
        numbers: Iterator[int],
        do: Callable[[Action], None],
    ) -> None:
        self._plan, self._path, self._env, self._numbers, self._do = plan, opened.path, env, numbers, do
        self._limits = Limits.of(plan.request)
        self._choice = plan.request.collect or plan.project.settings.collect
        if self._choice == "auto" and any(device.one_process for device in plan.devices):
            log.info("each worker collects for itself, since a device serves one process at a time")
            self._choice = "each"
        if plan.tool:
            log.info("each worker collects for itself, since it is started under %s", plan.tool.name)
            self._choice = "each"
        self._reason = last.reason if self._choice == "auto" else ""
        """Why the workers can't be forked after collection."""
        self._preloading = Preloading(() if plan.tool else plan.project.settings.preload, last.preloadable)
        self._fatal: dict[View, FatalImports] = defaultdict(FatalImports)
        self._collectors: dict[View, Template] = {}
        self._preloaders: dict[View, Template] = {}
        self._indices: dict[int, int] = {}
        self._most_workers = int(env.get(WORKER_COUNT) or opened.workers or 1)
        self.reporter: Template | None = Template(orders.Reporter(FIRST_REPORTER), self._limits)
        self.peers: dict[int, Template] = {FIRST_REPORTER: self.reporter}
        self.learned = last
        log.info("collecting: %s", self._choice)
        if self._reason:
            self._explain()

    @property
    def workers_collect(self) -> bool:
        return self._choice == "each" or bool(self._reason)

    def open(self, now: float) -> None:
        if self.workers_collect and self.reporter:
            self._do(Send(self.reporter.number, orders.LeaveCollecting(self._env)))
            self.reporter.clock.allow(self._limits.importing, now)

    def launch(self, worker: Worker, now: float) -> None:
        """Fork `worker` if its template is ready, and otherwise see that one is on its way.

        A worker that wants a listing is never forked while a collector makes it, but lends the collector its lease.
        """
        if any(template.excused for template in self._collectors.values()):
            return  # It is on its way out, and may still hold a port, a lock or a context.
        if self.workers_collect and not self.reporter:
            self._spawn_a_reporter(now)
            self.open(now)
        collector = self._collectors.get(worker.view)
        if not collector and self._needs_a_collector(worker):
            collector = self._start_collector(worker, now)
        if collector and worker.wants_a_listing:
            return
        if collector and collector.ready:
            self._fork(worker, collector, now)
        elif self._collects_for_itself(worker.view):
            preloader = self.preloader_for(worker, now)
            if not preloader or preloader.ready:
                self._fork(worker, preloader, now)

    def _needs_a_collector(self, worker: Worker) -> bool:
        reporter_is_free = not (self.reporter and self.reporter.view) and not self.workers_collect
        return (worker.wants_a_listing and reporter_is_free) or not self._collects_for_itself(worker.view)

    def _collects_for_itself(self, view: View) -> bool:
        """A capability's hook sets the worker's own device up, and is promised to come before collection."""
        capability = view.role.capability and self._plan.project.settings.capabilities[view.role.capability]
        return self.workers_collect or bool(capability and capability.hook and not view.role.standin)

    def _start_collector(self, worker: Worker, now: float) -> Template:
        if worker.wants_a_listing and not self.reporter:
            self._spawn_a_reporter(now)
        reporter = self.reporter if worker.wants_a_listing and self.reporter and not self.reporter.view else None
        setup = orders.Collector(
            reporter.number if reporter else next(self._numbers),
            replace(worker.view.role, lists=worker.wants_a_listing),
            self._environment(worker.view) | pinned_environment(worker.pin),
            dict(self._fatal[worker.view].problems),
            preload=self._plan.project.settings.preload or (),
            insists=self._choice == "once",
        )
        if reporter:
            reporter.setup, reporter.view = setup, worker.view
            reporter.clock.allow(self._limits.importing, now)
            self._do(Send(reporter.number, setup))
        collector = self._collectors[worker.view] = reporter or self._spawn(setup, worker.view, now)
        collector.born, collector.lists = now, worker.wants_a_listing
        log.info("process %d collects for %s", collector.number, _describe(worker.view))
        return collector

    def preloader_for(self, worker: Worker, now: float) -> Template | None:
        """With a stand-in, no module is preloaded that might have asked about the GPU by then."""
        modules = self._preloading.modules
        if worker.view.role.standin:
            modules = tuple(name for name in modules if name.partition(".")[0] in PRELOADABLE)
        env = {**self._environment(worker.view), **self._preloading.settings}
        wanted = orders.Preloader(0, worker.view.role, env, preload=modules, path=self._path)
        known = self._preloaders.get(worker.view)
        if known and known.setup == structs.replace(wanted, number=known.number):
            return known
        if not modules:
            return None
        log.info("preloading %s for %s", ", ".join(modules), _describe(worker.view))
        setup = structs.replace(wanted, number=next(self._numbers))
        self._preloaders[worker.view] = self._spawn(setup, worker.view, now)
        return self._preloaders[worker.view]

    def _spawn_a_reporter(self, now: float) -> None:
        self.reporter = self._spawn(orders.Reporter(next(self._numbers), env=self._env), None, now)

    def _spawn(self, setup: orders.Setup, view: View | None, now: float) -> Template:
        template = self.peers[setup.number] = Template(setup, self._limits, view)
        template.clock.allow(self._limits.start, now)
        self._do(Spawn(setup))
        return template

    def _fork(self, worker: Worker, parent: Template | None, now: float) -> None:
        taken = set(self._indices.values())
        self._indices[worker.number] = next(i for i in itertools.count() if i not in taken)
        # Only listers can outnumber the workers, one for each target.
        worker.index = self._indices[worker.number] % self._most_workers
        worker.born, worker.lists = now, worker.wants_a_listing
        worker.import_limit = self._limits.importing if worker.lists else self._limits.start
        worker.clock.allow(self._limits.start, now)
        inherited = parent.setup.env if parent else {}  # If the suite has changed one of these since, that stands.
        env = ({} if parent else self._environment(worker.view)) | pinned_environment(worker.pin)
        setup = orders.Worker(
            worker.number,
            replace(worker.view.role, lists=worker.lists),
            {"PYTEST_XDIST_WORKER": worker.name, **dict(env.items() - inherited.items())},
            dict(self._fatal[worker.view].problems),
            worker.owner.plugins,
            worker.pin,
            (worker.first.file or None) if self._plan.isolate != "none" and not worker.lists else None,
        )
        self._do(Spawn(setup, parent.number if parent else None))
        way = "is forked after collection" if parent in self._collectors.values() else "collects for itself"
        log.info("worker %s (process %d) %s, for %s", worker.name, worker.number, way, worker.first.id)

    def _environment(self, view: View) -> dict[str, str]:
        name = view.role.capability
        own = self._plan.project.settings.capabilities[name].env if name else {}
        return {**self._env, **{str(key): own[key] for key in own}}

    # Events

    def ready(self, ready: messages.Ready) -> None:
        if ready.tests:
            self._preloading.learn(ready)
            self.learned = self.learned._replace(preloadable=ready.preloadable if self.workers_collect else ())

    def unforkable(self, template: Template, news: messages.Unforkable) -> messages.Stopping | None:
        """A collector ends by itself after saying this."""
        if isinstance(template.setup, orders.Preloader):
            self._leave_out(str(template.collecting), news.reason)
            return None
        template.excused = True
        if self._choice == "once":
            advice = "Change that, or leave the choice to --collect auto."
            return messages.Stopping(ExitCode.USAGE_ERROR, f"--collect once is impossible: {news.reason}. {advice}")
        if not self._reason:
            self._reason = news.reason
            self.learned = self.learned._replace(reason=news.reason, files=news.files)
            self._explain()
        return None

    def _explain(self) -> None:
        self._do(Note(f"each worker collects for itself, which is slower, since {self._reason}"))

    def preloaded_too_soon(self, too_soon: messages.PreloadedTooSoon) -> None:
        log.info("the suite sets %s, which a preloaded module has missed", ", ".join(too_soon.settings))
        self._preloading.correct(too_soon)

    def died_collecting(self, peer: Worker | Template, report: CrashReport) -> bool:
        """Returns whether an import is under suspicion, so that another try may get further."""
        if not (peer.collecting and peer.view):
            return False
        log.info("%s", report.explain(f"at {peer.collecting}, process {peer.number}"))
        if isinstance(peer, Template) and isinstance(peer.setup, orders.Preloader):
            self._leave_out(peer.collecting, f"the process {report.cause}")
        else:
            self._fatal[peer.view].died_at(peer.collecting, report)
        return True

    def _leave_out(self, module: str, problem: str) -> None:
        if module in self._preloading.modules:
            self._preloading.leave_out(module)
            self._do(Note(f"{module} is not preloaded, so each worker imports it: {problem}"))

    def withdraw(self, number: int) -> None:
        """No more workers can be forked from it."""
        for templates in (self._collectors, self._preloaders):
            for view in [view for view, template in templates.items() if template.number == number]:
                del templates[view]

    def gone(self, number: int) -> None:
        self.withdraw(number)
        self._indices.pop(number, None)
        if self.peers.pop(number, None) is self.reporter is not None:
            self.reporter = None

    def tell_the_reporter(self, order: orders.ToReporter) -> None:
        if self.reporter:
            self._do(Send(self.reporter.number, order))


def _describe(view: View) -> str:
    standin, capability = view.role.standin, view.role.capability
    devices = f"a stand-in for {standin.target}" if standin else ", ".join(view.models) or "no device"
    return devices + (f" with {capability}" if capability else "")
