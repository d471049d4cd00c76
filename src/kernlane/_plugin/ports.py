"""Gives each worker a port of its own for ``torch.distributed``."""

import itertools
from collections.abc import Generator
from contextlib import suppress
from socket import socket  # Bound now: a suite may replace it, to forbid the network.

import pytest

from kernlane._util.unmocked import os

VARIABLE = "MASTER_PORT"
_OUR_CHOICE = "KERNLANE_PORT"
# Below the range from which the kernel gives ports to outgoing connections, and below the 29500 that suites spell out.
_PORTS = range(10000, 29000)


class OwnPort:
    """Create it before the conftests load. A port that the user or the suite has set stands."""

    def __init__(self) -> None:
        self._owner = os.getpid()
        _replace_ours()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        if self._owner != os.getpid():  # It was forked after collection.
            self._owner = os.getpid()
            _replace_ours()
        return (yield)


def is_ours_to_choose() -> bool:
    return os.environ.get(VARIABLE) in (None, os.environ.get(_OUR_CHOICE))


def _replace_ours() -> None:
    if is_ours_to_choose():
        os.environ[VARIABLE] = os.environ[_OUR_CHOICE] = str(_free_port())


def _free_port() -> int:
    """Workers choose at the same time and bind later, so each starts from its pid, which no other has."""
    first = os.getpid() % len(_PORTS)
    for port in itertools.chain(_PORTS[first:], _PORTS[:first]):
        with suppress(OSError), socket() as probe:
            probe.bind(("", port))
            return port
    return _PORTS[first]
