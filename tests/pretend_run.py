"""Drives the dispatcher with a clock that moves only when told, and processes that are only numbers."""

from pathlib import Path

from kernlane._config.settings import Project, Settings
from kernlane._devices.device import Device, Need
from kernlane._model.request import RunRequest
from kernlane._model.results import Outcome, Verdict
from kernlane._plan import Plan
from kernlane._runner.controller import events
from kernlane._runner.controller.dispatcher import Dispatcher, Resources
from kernlane._runner.protocol import messages, orders
from kernlane._runner.protocol.crash import CrashReport

CPU = Device("cpu", "0", "cpu-0", "CPU", 100)
GPU = Device("cuda", "0", "GPU-0", "H100", 100, context=1, selector="GPU-0", arch="sm_90")
REPORTER = 0


def listing(*tests, **needs):
    """Tests by id, and more by keyword with their needs."""
    every = {**dict.fromkeys(tests, Need()), **needs}
    return tuple(messages.Listing(test, f"{test}.py", need, None) for test, need in every.items())


class PretendRun:
    def __init__(self, workers=2, devices=(CPU,), settings=None, resources=None, others=(), past=(), **flags):
        request = RunRequest(**flags)
        project = Project(Path("/project"), settings or Settings())
        plan = Plan(project, request, Path("/scratch"), (), devices, (), dict(past), isolate=request.isolate or "none")
        self.now, self.others, self.actions = 100.0, list(others), []
        self.dispatcher = Dispatcher(plan, messages.Opened(workers), resources or Resources(), self.now)
        self.tick()

    # What happens

    def event(self, event):
        self.actions += (actions := self.dispatcher.handle(event, self.now))
        for action in actions:
            if isinstance(action, events.Send) and isinstance(order := action.order, orders.Introduce):
                self.event(events.Heard(action.peer, messages.Introduced(order.worker, {"workerid": order.name})))

    def tick(self, seconds=0.0):
        self.now += seconds
        self.event(events.Tick(self.now, self.now, self.others))

    def hear(self, peer, *said):
        for message in said:
            self.event(events.Heard(peer, message))
        self.tick()

    def exit(self, peer, status=0, **report):
        self.event(events.Exited(peer, CrashReport(status, **report)))
        self.tick()

    def dumped(self, peer, stack):
        self.event(events.Dumped(peer, CrashReport(-9, stack=stack)))

    def collect(self, tests, peer=REPORTER, **ready):
        if peer == REPORTER:
            self.hear(peer, messages.Configured(Path("/tmp")))
        self.hear(peer, messages.Ready(tests, **ready))

    def start(self, worker, limit=600):
        """Has the worker start the last test that it was sent, and gives that test's id."""
        if not self.sent(worker, orders.Run):
            self.hear(worker, messages.Ready())
        self.hear(worker, messages.Started(("file.py", 1, "test"), limit))
        return self.sent(worker, orders.Run)[-1].test

    def finish(self, worker, test, outcome=Outcome.PASSED, *, replayed=True, **finished):
        self.hear(worker, messages.Finished(Verdict(test, outcome, "why", devices=("0",)), **finished))
        if replayed and (replays := self.sent(REPORTER, orders.ReplayTest)) and replays[-1].key.id == test:
            self.hear(REPORTER, *[messages.Replayed()] * replays[-1].failed)

    def run_test(self, worker, outcome=Outcome.PASSED, **finished):
        self.finish(worker, test := self.start(worker), outcome, **finished)
        return test

    # What the dispatcher has done

    def done(self, kind):
        return [action for action in self.actions if isinstance(action, kind)]

    def spawned(self, kind=orders.Worker):
        return [spawn for spawn in self.done(events.Spawn) if type(spawn.setup) is kind]

    @property
    def workers(self):
        return [spawn.setup.number for spawn in self.spawned()]

    def sent(self, peer, kind):
        return [send.order for send in self.done(events.Send) if send.peer == peer and isinstance(send.order, kind)]

    def signals(self, peer):
        return [action.number for action in self.done(events.Signal) if action.peer == peer]

    @property
    def verdicts(self):
        return {record.verdict.id: record.verdict for record in self.done(events.Record)}

    @property
    def notes(self):
        return "\n".join(note.text for note in self.done(events.Note))

    @property
    def stops(self):
        return [(stop.exit_code, stop.reason) for stop in self.done(events.Stop)]
