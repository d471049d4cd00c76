"""Decides whether an attempt's verdict stands, or the test runs again: alone, on another device, or as a retry."""

import itertools
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

import pytest

from kernlane._devices.device import Device
from kernlane._model.errors import ExitCode
from kernlane._model.results import Attempt, Key, Outcome, Verdict
from kernlane._plugin.verdicts import ran_out_of_memory
from kernlane._pool.backlog import Job
from kernlane._pool.handle import Handle, Remains, Running
from kernlane._pool.replay import Replay
from kernlane._pool.scheduler import Scheduler
from kernlane._state.journal import Journal

_SUCCESSES = (Outcome.PASSED, Outcome.UNCHECKED, Outcome.COMPILED)


class Rulings:
    def __init__(self, scheduler: Scheduler, replay: Replay, journal: Journal, retries: int) -> None:
        self._scheduler = scheduler
        self._replay = replay
        self._journal = journal
        self._retries = retries
        self._numbers = itertools.count()
        self._attempts: dict[Key, list[Attempt]] = defaultdict(list)
        self._rerun_alone: set[str] = set()
        self._excused: set[str] = set()
        self._broken: set[Device] = set()
        self.on_verdict: Callable[[Verdict], Verdict] = lambda verdict: verdict
        self.stopping = False
        """Once set, no test runs again."""

    def finished(self, handle: Handle, running: Running, broken_device: tuple[Device, str] | None) -> None:
        job = running.job
        if broken_device and self._excuse(job, *broken_device):
            self._scheduler.put_back(self._again(job, fresh=True))
        elif judged := self._replay.judge(handle.events, handle.device_ids):
            self._conclude(handle, running, *judged)
        else:
            silence = "a plugin ran the test without reporting on it"
            self._journal.verdict(Verdict(job.id, Outcome.ERROR, silence, target=job.key.target))

    def died(self, handle: Handle, running: Running, remains: Remains) -> None:
        seconds = time.monotonic() - running.began
        judged = self._replay.judge_death(
            running.job.id, running.location, handle.events, handle.device_ids, remains, seconds
        )
        self._conclude(handle, running, *judged)

    def out_of_time(self, handles: Iterable[Handle]) -> None:
        """Give each running test a verdict that shows where it was."""
        self.stopping = True
        ours = (handle for handle in handles if not handle.brief.ahead)
        busy = [handle for handle in ours if handle.running or not handle.ready]
        for handle in busy:
            handle.dump_stacks()
        deadline = time.monotonic() + 1
        while time.monotonic() < deadline and not all(handle.has_dumped() for handle in busy):
            time.sleep(0.01)
        for handle in busy:
            remains = replace(handle.remains(-signal.SIGKILL), cause="was still running when the time limit ran out")
            if handle.running:
                self.died(handle, handle.running, remains)
                self._journal.started(handle.running.job.key)  # It has a verdict, and still runs.
            elif handle.collecting:
                self._journal.note(remains.explain(f"the import of {handle.collecting}"))

    def drop_impossible(self) -> None:
        if self._broken and self._scheduler.drop_impossible():
            lost = ", ".join(sorted(map(str, self._broken)))
            self._journal.stopped(ExitCode.MISSING, f"no working device is left for some tests, after losing {lost}")

    def _conclude(self, handle: Handle, running: Running, verdict: Verdict, reports: list[pytest.TestReport]) -> None:
        job = running.job
        attempts = self._attempts[job.key]
        verdict = running.measured(verdict)
        if attempts or job.id in self._rerun_alone:
            flaky = bool(attempts) and verdict.outcome in _SUCCESSES
            verdict = replace(verdict, attempts=tuple(attempts), flaky=flaky, reran_alone=job.id in self._rerun_alone)
        starved = verdict.outcome.is_failure and ran_out_of_memory(f"{verdict.message}\n{verdict.output}")
        if starved and handle.shared and not job.need.exclusive:
            self._rerun_alone.add(job.id)
            need = replace(job.need, exclusive=True, deferred=False)
            self._scheduler.add([replace(self._again(job, fresh=False), need=need)])
        elif verdict.outcome.is_failure and len(attempts) < self._retries and not self.stopping:
            attempts.append(Attempt(verdict.outcome, verdict.message))
            self._journal.verdict(verdict)  # It stands if the retry never runs.
            self._scheduler.put_back(self._again(job, fresh=True))
        else:
            del self._attempts[job.key]
            self._replay.test(self.on_verdict(verdict), reports, handle.events)

    def _again(self, job: Job, *, fresh: bool) -> Job:
        """A group of its own keeps it from the worker that is busy with its old one."""
        self._journal.withdrawn(job.key)
        return replace(job, fresh=fresh, group=f"rerun {next(self._numbers)}")

    def _excuse(self, job: Job, device: Device, problem: str) -> bool:
        """Take a device out of the run. A test is excused once: it may be what breaks them."""
        if device not in self._broken:
            self._broken.add(device)
            self._scheduler.remove_device(device)
            self._journal.note(f"{device} was taken out of the run, as it fails every fresh process: {problem}")
        first_time = job.id not in self._excused
        self._excused.add(job.id)
        return first_time
