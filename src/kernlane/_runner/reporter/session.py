"""What the main pytest process does under every runner."""

import sys
from collections.abc import Sequence

import pytest

from kernlane import _compat
from kernlane._model.errors import KernlaneError
from kernlane._os.machine import as_expected
from kernlane._plan import Plan
from kernlane._state.journal import Journal

_NEED_ONE_PROCESS = {"usepdb": "--pdb", "trace": "--trace", "setupshow": "--setup-show"}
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


def run_pytest(plan: Plan, plugins: Sequence[object]) -> int:
    sys.argv = ["pytest", *plan.pytest_args]
    try:
        return int(pytest.main(plan.pytest_args, plugins=list(plugins)))
    except (KernlaneError, OSError) as error:
        if not (problem := as_expected(error)):
            raise
        Journal(plan.journal).stopped(problem.exit_code, str(problem))
        return problem.exit_code
    except KeyboardInterrupt:
        return pytest.ExitCode.INTERRUPTED


def informs_only(config: pytest.Config) -> bool:
    """Whether pytest was asked for something other than running tests, as by ``--collect-only``."""
    return any(getattr(_compat.early_options(config), name, False) for name in _RUN_NO_TEST)


def debugging_flags(config: pytest.Config) -> list[str]:
    """Those given that need the tests in one process."""
    return [flag for name, flag in _NEED_ONE_PROCESS.items() if getattr(_compat.early_options(config), name, False)]


def own_workers(plan: Plan, config: pytest.Config) -> int | None:
    """The number that ``--workers``, a flag such as ``--pdb``, or the suite's own ``-n`` has chosen, if any has."""
    options = _compat.early_options(config)
    choices = (plan.request.workers, 0 if debugging_flags(config) else None, getattr(options, "numprocesses", None))
    return next((choice for choice in choices if isinstance(choice, int)), None)


def keep_pytest_cov_out(plan: Plan, config: pytest.Config) -> None:
    if _compat.keep_pytest_cov_out(config):
        note = "pytest-cov's --cov is ignored, and so is its gate: use --coverage and --fail-under"
        Journal(plan.journal).note(note)
