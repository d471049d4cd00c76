"""The controller's life once the reporter has opened: what it reads first, its loop, and what it stores."""

import os
import time
from collections.abc import Mapping
from functools import partial

from kernlane._jits.warm_cache import WarmCache
from kernlane._model.ctest import CTEST
from kernlane._model.units import format_bytes
from kernlane._os import host
from kernlane._os.log import log
from kernlane._plan import Plan
from kernlane._runner.controller.child import Child, ForkServer
from kernlane._runner.controller.dispatcher import Dispatcher, Resources
from kernlane._runner.controller.loop import Loop
from kernlane._runner.controller.max_workers import compiling_workers, early_workers, memory_for_a_worker
from kernlane._runner.protocol import messages
from kernlane._runner.protocol.orders import WORKER_COUNT
from kernlane._state.collection import read_collection, store_collection
from kernlane._util.garbage import few_full_collections


def control(plan: Plan, opened: messages.Opened, env: Mapping[str, str], server: ForkServer, reporter: Child) -> None:
    """`env` is for the processes that import the suite."""
    log.info("up to %d workers", workers := opened.workers or 1)
    resources = _resources(plan, opened, workers, env)
    dispatcher = Dispatcher(plan, opened, resources, time.monotonic())
    with few_full_collections():
        Loop(plan, dispatcher, server, reporter).run()
    if resources.precompiling:
        resources.precompiling[1].save()
    if dispatcher.templates.learned != resources.last_collection:
        store_collection(plan.project.state, _collected(plan), dispatcher.templates.learned)


def _resources(plan: Plan, opened: messages.Opened, workers: int, env: Mapping[str, str]) -> Resources:
    precompiling, cores, memory = None, host.cpu_count(), host.memory_available()
    if plan.compiles_ahead:
        facts: set[object] = {(device.model, device.arch) for device in plan.devices}
        if plan.request.autotune == "one":  # The seed then chooses the kernels.
            facts.add(("one", plan.request.seed))
        count = compiling_workers(cores, memory)
        precompiling = count, WarmCache(plan.project.state, facts, os.environ)
    last = read_collection(plan.project.state, _collected(plan))
    env = {**env, WORKER_COUNT: str(workers + (precompiling[0] if precompiling else 0))}
    early = partial(early_workers, plan, opened, workers)
    log.info("the host has %d cores, and %s available", cores, format_bytes(memory))
    threads = host.threads_allowed({**os.environ, **env})
    return Resources(env, last, early, precompiling, cores, memory, memory_for_a_worker(plan.devices), threads)


def _collected(plan: Plan) -> list[str]:
    """With a stand-in for the device, the same paths may collect another way."""
    paths = [CTEST] if plan.ctest and plan.ctest.alone else plan.paths
    return [*paths, *map(str, plan.request.compile_only)]
