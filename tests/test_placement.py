"""Which needs a device has room for."""

from hypothesis import given, settings
from hypothesis import strategies as st

from kernlane._devices.device import Device, Need
from kernlane._runner.scheduler.backlog import Job
from kernlane._runner.scheduler.placement import Placement
from kernlane._runner.scheduler.worker_state import WorkerState

GPUS = [Device("cuda", str(index), f"GPU-{index}", "test", memory, context=1) for index, memory in enumerate((100, 60))]
NEEDS = st.builds(
    Need,
    memory=st.integers(0, 99),
    count=st.sampled_from([1, 1, 2]),
    exclusive=st.sampled_from([False, False, False, True]),
    deferred=st.sampled_from([False, False, True]),
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(running=st.lists(NEEDS, max_size=3), needs=st.lists(NEEDS, min_size=8, max_size=30), waits=st.booleans())
def test_many_needs_at_once_get_the_answers_that_each_gets_alone(running, needs, waits):
    workers = {number: WorkerState(number, (GPUS[number % 2],), None, None) for number in range(len(running) + 1)}
    for worker, need in zip(workers.values(), running, strict=False):
        worker.take(Job("running", need=need))
    placement, idle = Placement(GPUS, workers), workers[len(running)]
    if waits:
        placement.queue_for(Job("waiting", need=needs[0]), since=1.0)
    assert placement.admitted(idle, needs) == {need for need in needs if placement.admitted(idle, [need])}
    assert placement.placeable(needs) == {need for need in needs if placement.free_pin(need) is not None}
