"""Bears with a project's hooks that count on hearing of a test in the process that has run it."""

import functools
from collections.abc import Callable

import pytest

from kernlane._plugin import in_run
from kernlane._plugin.hook_owners import owners

_REPLAYED = ("pytest_runtest_logstart", "pytest_runtest_logreport", "pytest_runtest_logfinish")
_FOR_WANT_OF_STATE = (LookupError, AttributeError, NameError, TypeError)


def bear_with_serial_hooks(config: pytest.Config) -> None:
    """The worker has called each of them too, and any error there has ended the run."""
    for hook in _REPLAYED:
        ours = {id(owner.plugin): owner for owner in owners(config, hook) if owner.is_the_project and not owner.wraps}
        for each in getattr(config.hook, hook).get_hookimpls():
            if owner := ours.get(id(each.plugin)):
                each.function = _tolerated(each.function, f"{hook} in {owner.name(config.rootpath)}", config)


def _tolerated(function: Callable[..., object], name: str, config: pytest.Config) -> Callable[..., None]:
    has_failed = False

    @functools.wraps(function)
    def call(*args: object) -> None:
        nonlocal has_failed
        try:
            function(*args)
        except _FOR_WANT_OF_STATE as error:
            if not has_failed:
                config.stash[in_run.JOURNAL].note(
                    f"{name} raised {type(error).__name__} in the main process, which runs no test, so whatever it "
                    "gathers for the summary is incomplete. With --workers 0, all hooks run in one process."
                )
            has_failed = True

    return call
