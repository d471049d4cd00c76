"""Plays a scheduler's jobs on a host whose cores are shared out evenly among all that want them."""

from dataclasses import dataclass, field

from kernlane._devices.device import Device
from kernlane._model.results import Outcome, Verdict
from kernlane._model.units import GIB
from kernlane._runner.scheduler.backlog import Job
from kernlane._runner.scheduler.decisions import Assign, Rest, Retire, Start
from kernlane._runner.scheduler.demand import Demand
from kernlane._runner.scheduler.room import Room
from kernlane._runner.scheduler.scheduler import Scheduler

GPU = Device("cuda", "0", "GPU-0", "test", 100, context=1)


def cases(name, count, seconds, cores=1, gib=0):
    """The jobs of one function, in a file of its own."""
    demand = Demand(cores, int(gib * GIB))
    return [Job(f"{name}.py::{name}[{case}]", f"{name}.py", seconds, demand=demand) for case in range(count)]


@dataclass
class Played:
    seconds: float = 0.0
    starts: dict = field(default_factory=dict)
    moments: list = field(default_factory=list)
    """The jobs that ran together, each time that changed."""
    reasons: dict = field(default_factory=dict)
    rests: int = 0

    def most(self, amount):
        return max(sum(map(amount, jobs)) for jobs in self.moments)


def play(jobs, *, told=None, cores=16, gib=100, workers=16, idle_gib=0, packs=True, step=0.25, slowness=None):
    """The scheduler is given the jobs `told`, and the host runs `jobs`. Each worker holds `idle_gib` of its own."""
    room = Room(cores, gib * GIB, workers, idle_gib * GIB) if packs else Room()
    scheduler, truth, played = Scheduler([GPU], workers, room=room), {job.id: job for job in jobs}, Played()
    scheduler.add(told or jobs)
    running, left, alive = {}, {}, set()
    while not scheduler.done:
        for worker in (ended := [worker for worker in running if left[worker] <= 1e-9]):
            job = running.pop(worker)
            used = truth[job.id].demand
            scheduler.asked(worker)
            verdict = Verdict(job.id, Outcome.PASSED, cores=used.cores, peak_host_memory=used.memory)
            scheduler.packing.learn(job, verdict)
        if packs:
            room.surveyed(max(0, int((gib - idle_gib * len(alive)) * GIB)), {}, played.seconds)
        for decision in scheduler.plan((), played.seconds):
            match decision.first if isinstance(decision, Start) else decision:
                case Assign(worker, job) as order:
                    running[worker], left[worker] = job, truth[job.id].seconds
                    played.starts[job.id], played.reasons[job.id] = played.seconds, order.held_up
                    alive.add(worker)
                    scheduler.packing.started(worker, int(idle_gib * GIB))
                case Rest():
                    played.rests += 1
                case Retire(worker):
                    alive.remove(worker)
                    scheduler.gone(worker)
        for worker in ended:
            scheduler.finished(worker)
        now = [truth[job.id] for job in running.values()]
        played.moments += [now] if [now] != played.moments[-1:] else []
        crowding = max(1, sum(job.demand.cores for job in now) / cores)
        for worker, job in running.items():
            left[worker] -= step / (slowness(truth[job.id], crowding) if slowness else crowding)
        played.seconds += step
        assert played.seconds < 10 * sum(job.seconds * job.demand.cores + 2 for job in jobs), "deadlock"
    assert played.starts.keys() == truth.keys()
    return played
