"""``--compile-ahead``: each test is rehearsed on a stand-in, with no lease, and then goes to the device pass."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernlane._devices.device import Need
from kernlane._jits.warm_cache import WarmCache
from kernlane._model.results import Span, Verdict
from kernlane._os import host
from kernlane._plan import Plan
from kernlane._pool import messages
from kernlane._pool.backlog import Job
from kernlane._pool.crew import Crew
from kernlane._pool.handle import Handle
from kernlane._pool.limits import Limits
from kernlane._pool.scheduler import Scheduler
from kernlane._pool.sizing import compiling_workers
from kernlane._state.journal import Journal

_MOST_FAILED_STARTS = 3


class Ahead:
    """Whatever becomes of a rehearsal, its test is released, and has no verdict from it."""

    def __init__(self, plan: Plan, device_pass: Scheduler, numbers: Iterator[int], journal: Journal) -> None:
        self._plan = plan
        self._device_pass = device_pass
        self._journal = journal
        self._limits = Limits.of(plan.request)
        self._failed_starts = 0
        workers = compiling_workers(host.cpu_count(), host.memory_available())
        self.scheduler = Scheduler((), workers, isolate=plan.isolate != "none", numbers=numbers)
        gpus = {(device.model, device.arch) for device in plan.devices}
        self._receipts = WarmCache(plan.project.state, gpus, os.environ)
        self._waiting: dict[str, Job] = {}
        self._spans: dict[str, Span] = {}
        self._vouched: set[str] = set()
        self._held: dict[str | None, list[Job]] = {}
        """Jobs that go to the device pass only together: a group's, and under ``None`` those with a capability."""

    def add(self, jobs: Sequence[Job]) -> None:
        rehearsals = []
        for job in jobs:
            target = next((device.target for device in self._plan.devices if job.need.fits(device)), None)
            if job.need.target or not target:
                continue
            if self._receipts.is_warm(job.id):
                self._vouched.add(job.id)
            else:
                self._waiting[job.id] = job
                rehearsals.append(replace(job, need=Need(capability=job.need.capability, target=target)))
        self.scheduler.add(rehearsals)
        for job in jobs:
            if job.group or job.need.capability:
                self._held.setdefault(None if job.need.capability else job.group, []).append(job)
        self._hand_over([job for job in jobs if job.id not in self._waiting])

    def hear(self, handle: Handle, message: object, crew: Crew) -> None:
        match message:
            case messages.Collecting() | messages.Ready():
                self._hear_starting(handle, message, crew)
            case messages.Started():
                handle.start_test(message, 0.0)
            case messages.Allow(seconds):
                handle.allow(seconds)
            case messages.Asking():
                self.scheduler.asked(handle.id)
            case messages.Rehearsed(files, shared, problems) if handle.running:
                self._receipts.record(handle.running.job.id, files, shared)
                for problem in problems:
                    self._journal.note(f"some kernels are not compiled ahead: {problem}")
            case messages.Finished(spent=False):
                self._release(handle)
                handle.allow(self._limits.start if handle.assigned else 0)
                self.scheduler.finished(handle.id)
            case messages.Finished() | messages.Stopping():
                self._release(handle)
                crew.expect_exit(handle)
            case int(status):
                self._on_gone(handle, status)

    def _hear_starting(self, handle: Handle, message: messages.Collecting | messages.Ready, crew: Crew) -> None:
        handle.capture_files += handle.channel.take_descriptors()
        handle.allow(self._limits.start)
        if isinstance(message, messages.Ready):
            handle.ready = True
            crew.send_assignment(handle)

    def _on_gone(self, handle: Handle, status: int) -> None:
        if handle.running:
            self._receipts.record(
                handle.running.job.id, [handle.running.job.file], ()
            )  # Or every run would wait for it.
            self._journal.note(f"compiling {handle.running.job.id} ahead, the worker {handle.remains(status).cause}")
        self._release(handle)
        for unstarted in handle.assigned:
            if unstarted.job.id in self._waiting:
                self.scheduler.put_back(unstarted.job)
        self._failed_starts = 0 if handle.ready else self._failed_starts + 1
        if self._failed_starts >= _MOST_FAILED_STARTS or (handle.overdue and not handle.ready):
            self._give_up(handle.remains(status).explain("a worker that was starting"))

    def _release(self, handle: Handle) -> None:
        running, handle.running = handle.running, None
        if running and (job := self._waiting.pop(running.job.id, None)):
            self._spans[job.id] = Span("ahead", running.began, time.monotonic(), running.worker)
            self._hand_over([job])

    def _give_up(self, reason: str) -> None:
        self._journal.note(f"the remaining tests are not compiled ahead: {reason}")
        self.scheduler.drop_backlog()
        jobs, self._waiting = list(self._waiting.values()), {}
        self._hand_over(jobs)

    def learn(self, verdict: Verdict) -> Verdict:
        """Returns it with the time of its rehearsal."""
        if verdict.kernels_under_lease and verdict.id in self._vouched:
            self._receipts.forget(verdict.id)
        span = self._spans.pop(verdict.id, None)
        return replace(verdict, spans=(span, *verdict.spans)) if span else verdict

    def close(self) -> None:
        self._receipts.save()

    def _hand_over(self, jobs: Sequence[Job]) -> None:
        ready = [job for job in jobs if not (job.group or job.need.capability)]
        for name in {job.group for job in jobs if job.group} & self._held.keys():
            if not any(member.id in self._waiting for member in self._held[name]):
                ready += self._held.pop(name)
        if not self._waiting:
            ready += self._held.pop(None, [])
        if ready:
            self._device_pass.add(ready)
        self._device_pass.expects_more = bool(self._waiting)
