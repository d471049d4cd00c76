"""The entry of the run's main pytest process, which picks the runner once it has read the suite's own options."""

import faulthandler
import gc
import os
import signal
import socket
import sys
from collections.abc import Generator
from contextlib import closing

import pytest

from kernlane._model.errors import KernlaneError, UsageError
from kernlane._os import host
from kernlane._os.signals import OUT_OF_TIME
from kernlane._plan import Plan, load_plan
from kernlane._pool.channel import Channel
from kernlane._pool.configuring import keep_pytest_cov_out
from kernlane._pool.controller import Controller
from kernlane._pool.forkserver import HeadStart
from kernlane._pool.joining import join_the_run
from kernlane._pool.launch import Go, Opening
from kernlane._pool.preload import before_the_build, modules_to_preload
from kernlane._pool.progress import Progress
from kernlane._pool.sizing import default_workers
from kernlane._pool.unpooled import Unpooled
from kernlane._state.journal import Journal

_RUN_NO_TEST = (
    "help",
    "version",
    "collectonly",
    "showfixtures",
    "show_fixtures_per_test",
    "markers",
    "setupplan",
    "cacheshow",
)


def main(descriptor: str) -> None:
    """`descriptor` leads to the command, which is still selecting and building."""
    before, head_start = dict(os.environ), None
    with closing(Channel(socket.socket(fileno=int(descriptor)))) as command:
        if isinstance(opening := command.receive(), Opening) and opening.request.uses_the_pool:
            head_start = _head_start(opening)
        if not isinstance(go := command.receive(), Go):
            return
    join_the_run(before, go.env)
    _run(load_plan(str(go.plan)), head_start)
    gc.unfreeze()  # Or a file that a plugin has left open would never be flushed.


def _head_start(opening: Opening) -> HeadStart:
    """The number of workers is a guess, since the devices and the suite's own options have a say."""
    cpus, modules = host.cpu_count(), modules_to_preload(opening.project, opening.request.paths)
    workers = opening.request.workers or host.default_workers(cpus, os.environ)
    return HeadStart(before_the_build(modules), host.thread_environment(cpus, workers, os.environ))


def _run(plan: Plan, head_start: HeadStart | None) -> None:
    journal = Journal(plan.journal)
    for number in (signal.SIGINT, OUT_OF_TIME):
        signal.signal(number, signal.default_int_handler)
    faulthandler.enable(os.dup(2))  # Shows which conftest crashed, before pytest does this itself.
    sys.argv = ["pytest", *plan.pytest_args]
    chooser = _Chooser(plan, journal, head_start)
    try:
        code = int(pytest.main(plan.pytest_args, plugins=[chooser]))
    except KernlaneError as error:
        journal.stopped(code := error.exit_code, str(error))
    except KeyboardInterrupt:
        code = pytest.ExitCode.INTERRUPTED
    journal.ended(code, chooser.informs_only)


class _Chooser:
    def __init__(self, plan: Plan, journal: Journal, head_start: HeadStart | None) -> None:
        self._plan = plan
        self._head_start = head_start
        self._journal = journal
        self.informs_only = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None, object, object]:
        """Runs before capturing begins, so that the fork server inherits the real terminal."""
        self.informs_only = any(getattr(early_config.known_args_namespace, name, False) for name in _RUN_NO_TEST)
        if not self.informs_only:
            early_config.pluginmanager.register(self._runner(early_config))
        return (yield)

    def _runner(self, config: pytest.Config) -> object:
        request, cpus = self._plan.request, host.cpu_count()
        workers = self._workers(config, cpus)
        pooled = request.runner == "pool" and workers > 0
        if (pooled or request.coverage) and keep_pytest_cov_out(config):
            self._journal.note("pytest-cov's --cov is ignored, and so is its gate: use --coverage and --fail-under")
        threads = host.thread_environment(cpus, max(1, workers), os.environ)
        if workers:  # A thread would be in the way of tests that run in this process.
            config.pluginmanager.register(Progress(self._plan))
        if pooled:
            return Controller(config, self._plan, workers, threads, self._head_start)
        if self._head_start:
            self._head_start.server.close()
        if request.pool_flags:
            raise UsageError(
                f"{request.pool_flags[0]} needs the pool, and the suite's own -n 0 turns it off. Add --workers N."
            )
        if workers > 1 and any(device.one_process for device in self._plan.devices):
            raise UsageError("these devices serve one process each, and xdist can't pin its workers. Use the pool.")
        os.environ.update(threads)
        config.known_args_namespace.numprocesses = workers
        return Unpooled(self._plan, workers)

    def _workers(self, config: pytest.Config, cpus: int) -> int:
        for chosen in (self._plan.request.workers, getattr(config.known_args_namespace, "numprocesses", None)):
            if isinstance(chosen, int):
                return chosen
        return default_workers(self._plan.devices, cpus, host.memory_available(), os.environ)
