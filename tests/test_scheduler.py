"""The scheduler, driven by pretend workers."""

import random
from collections import Counter, deque
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import kernlane
from kernlane._devices.claims import Claim, State, admits
from kernlane._devices.device import Device, Need, why_never
from kernlane._runner.protocol.cost import Cost
from kernlane._runner.scheduler.autoscale import Autoscale
from kernlane._runner.scheduler.backlog import Backlog, Job
from kernlane._runner.scheduler.decisions import Assign, Grant, Rest, Retire, Start
from kernlane._runner.scheduler.demand import Demand
from kernlane._runner.scheduler.room import Room
from kernlane._runner.scheduler.scheduler import Scheduler

DEVICES = [Device("cuda", str(index), f"GPU-{index}", "test", 10, context=1) for index in range(3)]
HOST_MEMORY = 10


class PretendWorker:
    """A queue of the events that it will cause."""

    def __init__(self, pin, capability):
        self.pin, self.capability = pin, capability
        self.steps = deque()
        self.job = None
        self.using = None
        self.host_memory = 0

    def assign(self, job):
        assert (len(self.pin), self.capability) == (job.need.count, job.need.capability)
        self.steps += [("finish", None)] if self.job else []
        self.steps += [("start", job), ("acquire" if job.need.deferred else "ask", None)]


class PretendRun:
    """Chance decides which worker moves next, and which dies."""

    def __init__(self, devices, workers, jobs, isolate=False, paced=False):
        self.scheduler = Scheduler(devices, workers, isolate=isolate, room=Room(4, HOST_MEMORY, workers))
        self.scheduler.autoscale = Autoscale(start_up=1, has_contexts=True) if paced else None
        self.scheduler.add(jobs)
        self.most_workers = workers
        self.workers = {}
        self.ran = []

    def claims(self):
        return [*self.scheduler.claims().values(), *self.scheduler.queue()]

    def plan(self, others, now, chance):
        for decision in self.scheduler.plan(others, now):
            worker = self.workers.get(decision.worker)
            match decision:
                case Start(number, pin, first):
                    self.workers[number] = PretendWorker(pin, first.job.need.capability)
                    self.workers[number].assign(first.job)
                case Assign(job=job):
                    worker.assign(job)
                case Grant():
                    worker.using = worker.job.need
                    endings = (["release", "ask"], ["release", "ask"], ["release", "acquire"], ["ask"])
                    worker.steps += [(step, None) for step in chance.choice(endings)]
                case Rest():
                    worker.steps.append(("finish", None))
                case Retire():
                    worker.steps.append(("exit", None))
        assert len(self.workers) <= self.most_workers

    def advance(self, now, chance):
        if not (able := [number for number, worker in self.workers.items() if worker.steps]):
            return False
        worker = self.workers[number := chance.choice(able)]
        step, job = worker.steps.popleft()
        if step == "exit" or chance.random() < 0.03:
            unstarted = [job, *(job for _, job in self.workers.pop(number).steps)]
            self.scheduler.put_back(*filter(None, unstarted))
            self.scheduler.gone(number)
        elif step == "start":
            worker.job, worker.using = job, None if job.need.deferred else job.need
            worker.host_memory = job.demand.memory
            self.ran.append(job)
        elif step == "acquire":
            self.scheduler.acquiring(number, now)
        elif step == "release":
            worker.using = None
            self.scheduler.released(number)
        elif step == "ask":
            worker.host_memory = 0
            self.scheduler.asked(number)
            if chance.random() < 0.7 and (renewal := self.scheduler.renew(number)):
                worker.assign(renewal.job)
        else:
            self.scheduler.measured(number, worker.job, chance.choice([None, Cost(0.001, 0), Cost(10, 10)]), now)
            worker.job = worker.using = None
            self.scheduler.finished(number)
        return True


def check_devices(runs, devices):
    for device in devices:
        here = [worker for run in runs for worker in run.workers.values() if device in worker.pin]
        using = [worker.using for worker in here if worker.using]
        assert len(here) * device.context + sum(need.memory for need in using) <= device.memory
        assert len(using) <= 1 or not any(need.exclusive for need in using)
        assert len({worker.capability for worker in here}) <= 1
        assert len(here) <= 1 or not device.one_process


def check_host(run):
    using = [worker.host_memory for worker in run.workers.values() if worker.using or worker.job]
    assert len(using) <= 1 or sum(using) <= HOST_MEMORY


seldom = st.sampled_from([False, False, False, True])
capabilities = st.sampled_from([None, None, None, None, "a", "b"])
needs = st.builds(Need, st.integers(0, 9), st.sampled_from([1, 1, 1, 2]), seldom, capabilities, st.booleans())
demands = st.just(Demand()) | st.builds(Demand, st.sampled_from([1, 2, 4, 20]), st.integers(0, HOST_MEMORY + 2))
slow_files = st.tuples(needs, st.integers(1, 4), seldom, st.floats(0, 5), demands)
quick_files = st.tuples(needs, st.just(30), seldom, st.just(0.001), demands)
files = st.lists(st.one_of(slow_files, slow_files, quick_files), max_size=8)
suites = st.lists(st.tuples(files, st.integers(1, 6), seldom, st.booleans()), min_size=1, max_size=3)


def jobs_of(files, devices, isolate):
    jobs = []
    for file, (need, count, grouped, seconds, demand) in enumerate(files):
        group = str(file) if grouped or isolate else None
        jobs += [
            Job(f"{file}-{i}", str(file), seconds * i, need | need if group else need, group, demand=demand)
            for i in range(count)
        ]
    return [job for job in jobs if not why_never(job.need, devices)]


@pytest.mark.not_quick
@settings(derandomize=True, deadline=None, max_examples=kernlane.shape(120)[0])
@example(
    [
        (
            [(Need(9, 1, True, None, True), 3, False, 1, Demand()), (Need(0, 2, deferred=True), 2, False, 0, Demand())],
            3,
            False,
            False,
        )
    ],
    2,
    False,
    0,
)
@given(suites, st.integers(1, 3), seldom, st.integers())
def test_runs_that_share_devices_never_exceed_a_budget_and_all_finish(suites, device_count, one_process, seed):
    chance = random.Random(seed)
    devices = [replace(device, one_process=one_process) for device in DEVICES[:device_count]]
    jobs = [jobs_of(files, devices, isolate) for files, _, isolate, _ in suites]
    runs = [PretendRun(devices, workers, own, *modes) for own, (_, workers, *modes) in zip(jobs, suites, strict=True)]
    now = stalled = 0
    while not all(run.scheduler.done for run in runs):
        for run in runs:
            run.plan([claim for other in runs if other is not run for claim in other.claims()], now := now + 1, chance)
            stalled = 0 if run.advance(now, chance) else stalled + 1
            check_devices(runs, devices)
            check_host(run)
        assert stalled < 20, "deadlock"
        assert now < 20_000, "livelock"
    for run, own in zip(runs, jobs, strict=True):
        assert Counter(run.ran) == Counter(own)
        with_capability = [bool(job.need.capability) for job in run.ran]
        assert with_capability == sorted(with_capability)
        for group in {job.group for job in own} - {None}:
            assert [job for job in run.ran if job.group == group] == [job for job in own if job.group == group]


@settings(derandomize=True, deadline=None)
@given(small=needs, large=needs, workers=st.integers(1, 6), seed=st.integers())
def test_a_stream_of_tests_does_not_starve_another_runs_one(small, large, workers, seed):
    chance = random.Random(seed)
    stream = PretendRun(DEVICES[:2], workers, [Job(str(i), "a", need=small) for i in range(150)])
    single = PretendRun(DEVICES[:2], 1, [Job("large", need=large)])
    for now in range(0, 20_000, 2):
        stream.plan(single.claims(), now, chance)
        stream.advance(now, chance)
        if len(stream.ran) >= 10:
            single.plan(stream.claims(), now + 1, chance)
            while single.advance(now + 1, chance):
                single.plan(stream.claims(), now + 1, chance)
        if single.scheduler.done:
            break
    assert single.ran
    assert len(stream.ran) < 100


def test_small_requests_backfill_only_the_room_that_the_waiter_will_not_need():
    def claim(memory, state, since):
        return Claim(("GPU-0",), state, since, extra=memory)

    others = [claim(5, State.BUSY, 1), claim(7, State.WAITING, 2), claim(2, State.BUSY, 3)]
    assert admits(DEVICES[0], claim(1, State.BUSY, 4), others)
    assert not admits(DEVICES[0], claim(2, State.BUSY, 4), others)


def first_choices(seconds, count):
    """What the first of two workers takes, one after another. Ids begin with their file."""
    backlog, taken = Backlog(2), [None]
    backlog.add(Job(name, name[0], time) for name, time in seconds.items())
    for _ in range(count):
        taken.append(backlog.choose({Need()}, taken[-1], ()))
        backlog.take(taken[-1])
    return [job.id for job in taken[1:]]


def test_a_file_is_kept_together_while_that_costs_no_balance():
    others = {f"c{i}": 1 for i in range(30)}
    assert first_choices({"a1": 1, "a2": 3, "b1": 2, **others}, 3) == ["a2", "a1", "b1"]


def test_but_not_at_the_price_of_a_long_test_starting_late():
    assert first_choices({"a1": 1, "a2": 30, "b1": 20}, 3) == ["a2", "b1", "a1"]
