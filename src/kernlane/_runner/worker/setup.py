"""Keeps a pytest process from doing what a run does once: the terminal, report files, the cache and ``--maxfail``."""

import atexit
import signal
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from typing import NoReturn

import pytest

from kernlane import _compat
from kernlane._model.errors import ExitCode, KernlaneError
from kernlane._os.processes import leave
from kernlane._os.writers import flush_files
from kernlane._plugin import in_run
from kernlane._runner.protocol import messages, orders
from kernlane._runner.protocol.link import Link
from kernlane._runner.worker.reports import plain

__tracebackhide__ = True


class Ending:
    """Tells the controller of whatever ends this process's session from inside."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self.is_orderly = False
        """Whether the controller knows all that there is to know, so that pytest's exit code adds nothing."""

    def stop(self, code: int, reason: str) -> None:
        self._link.send(messages.Stopping(code, reason))
        self.is_orderly = True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        ran = yield
        self.is_orderly = True
        return ran

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            ending = {"exitstatus": int(session.exitstatus), "shouldfail": False, "shouldstop": False}
            self._link.send(messages.Output(plain(ending | vars(session.config).get("workeroutput", {}))))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        code = getattr(excinfo.value, "returncode", None)
        self.stop(ExitCode.INTERRUPTED if code is None else code, excinfo.exconly())

    def pytest_internalerror(self, excrepr: object) -> bool:
        self.stop(ExitCode.INTERNAL_ERROR, f"pytest failed inside a worker:\n{excrepr}")
        return True


class Backstage:
    """For a pytest that starts afresh beside the reporter. It is set up as xdist's workers are."""

    def __init__(self, link: Link, identity: Callable[[], orders.Identity]) -> None:
        """`identity` may wait, and is called once the conftests have loaded."""
        self._link, self._identity = link, identity
        self.ending = Ending(link)
        self.maxfail = 0

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None, object, object]:
        early_config.stash[in_run.ROLE] = self._link.setup.role
        _compat.keep_pytest_cov_out(early_config)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        _compat.leave_distributing_to_the_pool(config)
        identity = self._identity()
        vars(config.option).update(basetemp=str(identity.basetemp), cacheclear=False)
        _compat.pose_as_an_xdist_worker(config, identity.workerinput)
        self.maxfail, config.option.maxfail = config.option.maxfail, 0
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[MAXFAIL] = self.maxfail
        _compat.silence_the_terminal(config)
        if not self._link.setup.role.lists:  # It would choose among other tests than it did where they were listed.
            _compat.switch_last_failed_off(config)


MAXFAIL = pytest.StashKey[int]()
"""The suite's ``--maxfail``, which only the reporter may apply."""


def run_backstage(link: Link, backstage: Backstage, plugins: Sequence[object]) -> NoReturn:
    sys.argv = ["pytest", *link.plan.pytest_args]
    try:
        code = int(pytest.main(link.plan.pytest_args, plugins=[backstage.ending, *plugins, backstage]))
    except KernlaneError as error:
        backstage.ending.stop(code := error.exit_code, str(error))
    run_exit_functions()
    leave(0 if backstage.ending.is_orderly else code)


def run_exit_functions(*, joining: bool = True) -> None:
    """All of an ordinary exit but the teardown of the modules, which takes seconds once torch and CUDA are loaded."""
    signal.signal(signal.SIGINT, lambda *_: None)  # The controller asks a process to leave with it, and this one is.
    if joining:
        threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    flush_files()
