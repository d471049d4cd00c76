"""What a worker that is forked after collection must make its own, and what it must leave to the reporter."""

import atexit
import gc
import logging
import os
import random
import stat
import sys
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack

import pytest

from kernlane import _compat
from kernlane._os.writers import flush_files, freeze
from kernlane._plugin import in_run
from kernlane._plugin.hook_owners import projects_plugins
from kernlane._runner.protocol import orders
from kernlane._runner.template.inheritance import access_of, open_files
from kernlane._runner.worker.setup import MAXFAIL

_REPORT_HOOKS = {"pytest_runtest_logstart", "pytest_runtest_logreport", "pytest_runtest_logfinish"}
_RUNNING_HOOKS = {"pytest_pyfunc_call", "pytest_fixture_setup"}
_RUNNING_HOOKS |= {f"pytest_runtest_{step}" for step in ("protocol", "setup", "call", "teardown", "makereport")}


class Heritage:
    """Create it just before the first fork, and call `take_over` in each worker."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._random = random.getstate()
        freeze()
        flush_files()  # Or else each fork would write what they hold once more.
        self._cleanups = ExitStack()

    def take_over(self, session: pytest.Session, identity: orders.Identity) -> None:
        config = self._config
        random.setstate(self._random)  # Python reseeds it in a fork, but the suite may have chosen a seed.
        _separate_files(config.stash[in_run.OUTPUT].capture_files)
        _forget_exit_functions()
        vars(config)["add_cleanup"] = self._cleanups.callback
        _compat.pose_as_an_xdist_worker(config, identity.workerinput)
        _compat.move_temporary_folders(config, identity.basetemp)
        _compat.silence_the_terminal(config)
        needed = [session, *projects_plugins(config, *_REPORT_HOOKS)]
        for plugin in config.pluginmanager.get_plugins():
            if _only_reports(config, plugin) and plugin not in needed:
                _compat.unhook(config, plugin)
        config.stash.setdefault(MAXFAIL, config.option.maxfail)
        config.option.maxfail = session.testsfailed = 0

    def clean_up(self) -> None:
        """What pytest and installed plugins have set up is left to the process that collected."""
        plugins, own = self._config.pluginmanager, projects_plugins(self._config, "pytest_unconfigure")
        others = [plugin for plugin in plugins.get_plugins() if plugin not in own]
        plugins.subset_hook_caller("pytest_unconfigure", others)(config=self._config)
        self._cleanups.close()
        gc.collect()
        _compat.raise_late_exceptions(self._config)


def _separate_files(capture_files: Iterable[int]) -> None:
    """Descriptors share their position with the parent's. The objects that hold them stay valid."""
    captures = {_identity(os.fstat(descriptor)): tempfile.TemporaryFile() for descriptor in capture_files}  # noqa: SIM115
    for descriptor, status in list(open_files()):
        if capture := captures.get(_identity(status)):
            os.dup2(capture.fileno(), descriptor, os.get_inheritable(descriptor))
        elif stat.S_ISREG(status.st_mode) and access_of(descriptor) == os.O_RDONLY:
            own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
            os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
            os.dup2(own, descriptor, os.get_inheritable(descriptor))
            os.close(own)
    for capture in captures.values():
        capture.close()


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _forget_exit_functions() -> None:
    """One that was registered at import may delete what the other workers still use."""
    atexit._clear()
    _compat.forget_finalizers()
    atexit.register(logging.shutdown)
    if multiprocessing := sys.modules.get("multiprocessing.util"):
        sys.modules["multiprocessing.process"]._children.clear()
        atexit.register(multiprocessing._exit_function)


def _only_reports(config: pytest.Config, plugin: object) -> bool:
    """Whether an installed plugin has made this object to write a report, believing this to be the main process.

    The reporter's copy hears every test. Modules, conftests among them, stay in each worker, as under pytest-xdist.
    """
    hooks = {caller.name for caller in config.pluginmanager.get_hookcallers(plugin) or ()}
    is_needed = isinstance(plugin, type(sys)) or plugin is config.pluginmanager.get_plugin("terminalreporter")
    return bool(hooks & _REPORT_HOOKS) and not hooks & _RUNNING_HOOKS and not is_needed
