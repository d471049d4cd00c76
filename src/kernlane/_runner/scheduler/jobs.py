"""From the tests that were listed to the jobs that the scheduler hands out."""

import functools
import operator
import statistics
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from kernlane._devices.device import Need, why_never
from kernlane._model.ctest import is_ctest
from kernlane._model.targets import Target
from kernlane._plan import Plan
from kernlane._plugin.selection.groups import Bond
from kernlane._runner.protocol.messages import Listing
from kernlane._runner.scheduler.backlog import Collect, Job
from kernlane._runner.scheduler.demand import ORDINARY, Demand, demand_of_a_group, demands_of, rounded

# CTest's tests count as one file. One fresh worker would run them in series, and one for each would start too many.
_CTEST_PARTS = 16


def listing_jobs(plan: Plan) -> list[Job]:
    """The first jobs, whose result is all the others. Which tests there are may depend on the target."""
    return [Collect("collecting", need=Need(target=target)) for target in plan.request.compile_only or [None]]


def early_jobs(plan: Plan, count: int) -> list[Job]:
    need = Need(target=next(iter(plan.request.compile_only), None))
    return [Collect(f"early worker {number}", need=need, fresh=True, early=True) for number in range(count)]


def jobs_for(tests: Sequence[Listing], plan: Plan, target: Target | None) -> list[Job]:
    """`target` is that of the process that listed the tests. An isolated group of several files has no `Job.file`."""
    known = [plan.past[test.id].seconds for test in tests if test.id in plan.past]
    typical = statistics.fmean(known) if known else 0.0
    need_for = functools.cache(functools.partial(_need, plan, target))
    needs = [need_for(test.need, rounded(past.memory if (past := plan.past.get(test.id)) else 0)) for test in tests]
    groups = [_group(test, need, plan) for test, need in zip(tests, needs, strict=True)]
    by_group, files = defaultdict(list), defaultdict(set)
    for test, group, need in zip(tests, groups, needs, strict=True):
        by_group[group].append(need)
        files[group].add(test.file)
    # A group of several holds one lease throughout.
    shared = {group: functools.reduce(operator.or_, members) for group, members in by_group.items() if group}
    ordered = {group for test, group in zip(tests, groups, strict=True) if test.group and test.group.is_ordered}
    jobs = [
        Job(
            test.id,
            test.file if len(files[group]) < 2 or plan.isolate == "none" else "",
            past.seconds if (past := plan.past.get(test.id)) else typical,
            shared[group] if group else need,
            group,
            ordered=group in ordered,
            marked=bool(test.group and test.group.bond is Bond.MARKED_AS_ORDERED),
            alone=bool(test.group and test.group.alone),
            is_guessed=not (past and past.host),
        )
        for test, group, need in zip(tests, groups, needs, strict=True)
    ]
    return _with_demands(jobs, demands_of([test.id for test in tests], plan.past))


def _with_demands(jobs: list[Job], demands: Mapping[str, Demand]) -> list[Job]:
    members = defaultdict(list)
    for job in (job for job in jobs if job.group) if demands else ():
        members[job.group].append((demands.get(job.id, ORDINARY), job.seconds))
    shared = {group: demand_of_a_group(each) for group, each in members.items()}
    wanted = (shared.get(job.group) or demands.get(job.id, ORDINARY) for job in jobs)
    return [job if each == ORDINARY else replace(job, demand=each) for job, each in zip(jobs, wanted, strict=True)]


def uncompiled_requirements(tests: Sequence[Listing], plan: Plan) -> Iterator[str]:
    """Notes on the markers that a compile-only run leaves unchecked, since it lacks the oldest GPU that they allow."""
    capabilities = {target.compute_capability for target in plan.request.compile_only}
    for required in dict.fromkeys(test.need.requires for test in tests if capabilities):
        if required and required.compute_capability not in capabilities:
            yield f"some tests require {required}, which is not among the targets. Add it to check their markers."


def _group(test: Listing, need: Need, plan: Plan) -> str | None:
    """Tests that need different kinds of worker part company. Isolation parts all but those that need their order."""
    group = {"none": test.group and test.group.name, "file": test.file, "test": test.id}[plan.isolate]
    if plan.isolate == "file" and is_ctest(test.id):
        group = f"{test.file}, part {zlib.crc32(ascii(test.id).encode()) % _CTEST_PARTS}"
    if test.group and test.group.bond is Bond.MARKED_AS_ORDERED:
        group = test.group.name
    return group and " with ".join(str(part) for part in (group, need.capability, need.requires, need.target) if part)


def _need(plan: Plan, target: Target | None, declared: Need, learned: int) -> Need:
    requires = declared.requires
    able = [device for device in plan.devices if not requires or device.runs(requires)]
    if target or (requires and not able):
        return Need(capability=declared.capability, target=target or requires)
    if not plan.devices or why_never(declared, plan.devices):
        # One that can never fit takes no room: its worker reports the error, unless the test skips itself first.
        return Need(capability=declared.capability)
    # What a test once used is no reason to refuse it, so this is cut down to what it can be given.
    room = sorted(device.memory - device.context for device in able)[-declared.count]
    alone = declared.exclusive or (learned > room and plan.devices[0].borrowed)
    memory = max(declared.memory, min(room, learned))
    return replace(
        declared, memory=memory, exclusive=alone, requires=requires if len(able) < len(plan.devices) else None
    )
