"""The entry of the process that ``kernlane run`` starts. It becomes the controller, or without the pool, pytest."""

import os
import select
import signal
import time
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from kernlane._model.errors import ExitCode, KernlaneError
from kernlane._os import host
from kernlane._os.log import log_to
from kernlane._os.machine import as_expected
from kernlane._os.processes import leave
from kernlane._os.signals import OUT_OF_TIME
from kernlane._plan import Plan, load_plan
from kernlane._reports.secrets import masker
from kernlane._runner.controller.child import Child, ForkServer
from kernlane._runner.controller.max_workers import default_workers
from kernlane._runner.protocol import messages, orders
from kernlane._runner.protocol.limits import Limits
from kernlane._runner.protocol.orders import FIRST_REPORTER, WORKER_COUNT
from kernlane._runner.reporter.unpooled import run_unpooled
from kernlane._runner.worker.threads import OUR_CHOICE
from kernlane._state.journal import Journal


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
    from kernlane._runner.controller.main import control  # Only now, so that pytest starts meanwhile.

    opened = _await_opening(plan, reporter)
    if opened.workers == 0:
        reporter.hang_up()
        reporter.process.status()
        server.close()
        return
    workers = opened.workers or most
    control(plan, structs.replace(opened, workers=workers), _environment(plan, workers), server, reporter)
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


def _environment(plan: Plan, workers: int) -> dict[str, str]:
    """Suites that are ready for xdist name their ports and databases after its variables."""
    env = host.thread_environment(host.cpu_count(), workers, os.environ)
    env[OUR_CHOICE] = env["OMP_NUM_THREADS"] if os.environ.keys().isdisjoint(host.THREAD_VARIABLES) else ""
    return {**env, WORKER_COUNT: str(workers), "PYTEST_XDIST_TESTRUNUID": plan.scratch.name}
