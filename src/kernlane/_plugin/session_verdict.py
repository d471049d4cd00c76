"""Records what a suite's hooks decide about the session, in whichever process of a run they decide it."""

import sys
from collections.abc import Generator

import pytest

from kernlane import _compat
from kernlane._model.errors import ExitCode
from kernlane._os.machine import as_a_broken_machine
from kernlane._state.journal import Journal

__tracebackhide__ = True
# A worker may have run few tests, which is no reason to say that the run had none.
_NO_DECISION = (ExitCode.OK, ExitCode.NOTHING_RAN)
_COUNTING_FAILED_TESTS = ("_pytest", "xdist", "kernlane")


class SessionVerdict:
    """The session is watched, since a hook may set the very status or count that a failed test has already caused."""

    def __init__(self, config: pytest.Config, journal: Journal) -> None:
        self._config, self._journal = config, journal
        self._ended: pytest.Session | None = None
        self._has_run_a_test = False
        self._has_added_a_failure = False
        self._status: int | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        usual = type(session)

        def assign(session: pytest.Session, name: str, value: object) -> None:
            if name == "exitstatus" and isinstance(value, int):
                self._status = value
            elif name == "testsfailed" and isinstance(value, int) and value >= max(1, session.testsfailed):
                package = str(sys._getframe(1).f_globals.get("__name__")).partition(".")[0]
                self._has_added_a_failure |= package not in _COUNTING_FAILED_TESTS and not self._ended
            usual.__setattr__(session, name, value)

        session.__class__ = type(usual.__name__, (usual,), {"__setattr__": assign})

    def pytest_runtest_protocol(self) -> None:
        self._has_run_a_test = True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None, object, object]:
        self._ended, self._status = session, None if session.exitstatus is exitstatus else session.exitstatus
        if self._has_added_a_failure:
            self._decide(ExitCode.TESTS_FAILED, "a hook or a fixture added to session.testsfailed")
        elif self._is_a_worker and exitstatus == ExitCode.TESTS_FAILED and not session.testsfailed:
            self._decide(ExitCode.TESTS_FAILED, str(session.shouldfail or "a hook failed a worker's session"))
        self._config.add_cleanup(self._conclude)
        try:
            return (yield)
        except BaseException as error:
            self._raised(error)
            raise

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self) -> Generator[None, int, int]:
        try:
            code = yield
        except BaseException as error:
            if self._ended and self._is_a_worker:  # xdist does not look at how its workers end.
                self._raised(error)
            raise
        if self._ended and code != self._ended.exitstatus:
            self._decide(code, f"a pytest_cmdline_main hook changed the exit status to {code:d}")
        return code

    @property
    def _is_a_worker(self) -> bool:
        return _compat.is_a_worker(self._config)

    def _raised(self, error: BaseException) -> None:
        if isinstance(error, pytest.exit.Exception):
            self._decide(error.returncode, f"a hook called pytest.exit as the session ended: {error.msg}")
        elif problem := as_a_broken_machine(error):
            self._decide(problem.exit_code, str(problem))
        elif not isinstance(error, KeyboardInterrupt):
            code = error.code if isinstance(error, SystemExit) and isinstance(error.code, int | None) else 1
            self._decide(code, f"a hook raised {error!r} as the session ended")

    def _conclude(self) -> None:
        self._decide(self._status, f"a pytest_sessionfinish hook set the exit status to {self._status or 0:d}")

    def _decide(self, code: int | None, reason: str) -> None:
        """A process that has only collected has seen too little to judge."""
        if code is not None and code not in _NO_DECISION and (self._has_run_a_test or not self._is_a_worker):
            self._journal.stopped(code, reason)
