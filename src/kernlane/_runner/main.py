"""The entry of the process that ``kernlane run`` starts. It becomes the controller, or without the pool, pytest."""

import os
import select
import signal
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

from kernlane._jits.warm_cache import WarmCache
from kernlane._model.errors import ExitCode, KernlaneError
from kernlane._os import host
from kernlane._os.log import log, log_to
from kernlane._os.machine import as_expected
from kernlane._os.processes import leave
from kernlane._os.signals import OUT_OF_TIME
from kernlane._plan import Plan, load_plan
from kernlane._reports.secrets import masker
from kernlane._runner.controller.child import Child, ForkServer
from kernlane._runner.controller.dispatcher import Dispatcher, Resources
from kernlane._runner.controller.loop import Loop
from kernlane._runner.controller.max_workers import compiling_workers, default_workers, early_workers
from kernlane._runner.controller.templates import FIRST_REPORTER, WORKER_COUNT
from kernlane._runner.protocol import messages, orders
from kernlane._runner.protocol.limits import Limits
from kernlane._runner.reporter.unpooled import run_unpooled
from kernlane._runner.worker.threads import OUR_CHOICE
from kernlane._state.collection import read_collection, store_collection
from kernlane._state.journal import Journal
from kernlane._util.garbage import few_full_collections


def main(plan_file: str) -> None:
    plan = load_plan(plan_file)
    log_to(plan.log, "runner", masker(os.environ))
    for number in (signal.SIGINT, OUT_OF_TIME):
        signal.signal(number, signal.default_int_handler)
    try:
        if plan.request.uses_the_pool:
            _control(plan)
        run_unpooled(plan)
    except (KernlaneError, OSError) as error:
        if not (known := as_expected(error)):
            raise
        with suppress(OSError):  # Then the exit code is all that can be said.
            Journal(plan.journal).stopped(known.exit_code, str(known))
        leave(known.exit_code)
    except KeyboardInterrupt:
        leave(ExitCode.INTERRUPTED)


def _control(plan: Plan) -> None:
    """Returns only if the suite's own options turn the pool off."""
    most = default_workers(plan.devices, host.cpu_count(), host.memory_available(), os.environ)
    server = ForkServer.forked(plan)
    setup = orders.Reporter(FIRST_REPORTER, env=_environment(plan, plan.request.workers or most))
    reporter = Child(plan, setup, server.forks)
    opened = _await_opening(plan, reporter)
    if opened.workers == 0:
        reporter.hang_up()
        reporter.process.status()
        server.close()
        return
    opened = replace(opened, workers=(workers := opened.workers or most))
    log.info("up to %d workers", workers)
    resources = _resources(plan, opened, workers)
    dispatcher = Dispatcher(plan, opened, resources, time.monotonic())
    with few_full_collections():
        Loop(plan, dispatcher, server, reporter).run()
    if resources.precompiling:
        resources.precompiling[1].save()
    if dispatcher.templates.learned != resources.last_collection:
        store_collection(plan.project.state, _collected(plan), dispatcher.templates.learned)
    leave(0)


def _await_opening(plan: Plan, reporter: Child) -> messages.Opened:
    """Until then pytest reads its settings and imports its plugins, which may fail or hang."""
    limit = Limits.of(plan.request).start
    if not select.select([reporter.channel], [], [], min(limit, 1e6))[0]:
        reporter.dump_stacks()
        while not reporter.has_dumped():
            time.sleep(0.01)
        report = replace(reporter.crash_report(), overdue=f"took over {limit:g} s to load its plugins, and was killed")
    elif isinstance(message := reporter.channel.receive(), messages.Opened):
        return message
    elif message:
        reporter.process.status()
        leave(0)  # It has printed what it refuses, and has recorded its exit code.
    else:
        report = reporter.crash_report(reporter.process.status())
    raise KernlaneError(report.explain("pytest"))


def _resources(plan: Plan, opened: messages.Opened, workers: int) -> Resources:
    precompiling = None
    if plan.compiles_ahead:
        gpus = {(device.model, device.arch) for device in plan.devices}
        count = compiling_workers(host.cpu_count(), host.memory_available())
        precompiling = count, WarmCache(plan.project.state, gpus, os.environ)
    last = read_collection(plan.project.state, _collected(plan))
    env = _environment(plan, workers) | {WORKER_COUNT: str(workers + (precompiling[0] if precompiling else 0))}
    return Resources(env, last, partial(early_workers, plan, opened, workers), precompiling)


def _environment(plan: Plan, workers: int) -> dict[str, str]:
    """Suites that are ready for xdist name their ports and databases after its variables."""
    env = host.thread_environment(host.cpu_count(), workers, os.environ)
    env[OUR_CHOICE] = env["OMP_NUM_THREADS"] if os.environ.keys().isdisjoint(host.THREAD_VARIABLES) else ""
    return {**env, WORKER_COUNT: str(workers), "PYTEST_XDIST_TESTRUNUID": plan.scratch.name}


def _collected(plan: Plan) -> list[str]:
    """With a stand-in for the device, the same paths may collect another way."""
    return [*plan.paths, *map(str, plan.request.compile_only)]
