"""Gives each worker a port of its own for ``torch.distributed``."""

import itertools
from collections.abc import Generator
from contextlib import suppress
from socket import socket  # Bound now: a suite may replace it, to forbid the network.

import pytest

from kernlane._util.unmocked import os

VARIABLE = "MASTER_PORT"
# Below the range from which the kernel gives ports to outgoing connections, and below the 29500 that suites spell out.
_PORTS = range(10000, 29000)


class OwnPort:
    """Create it before the conftests load, when the variable can only be the user's."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._is_wanted = VARIABLE not in os.environ
        self._owner: int | None = None
        self._port = ""
        if "PYTEST_XDIST_WORKER" in os.environ:
            self._claim()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        """A fork needs its own, and a conftest may have set the same one in every worker."""
        if self._is_wanted and "workerinput" in vars(self._config):
            self._claim()
        self._is_wanted = False
        return (yield)

    def _claim(self) -> None:
        if self._is_wanted:
            self._port = self._port if self._owner == os.getpid() else str(_free_port())
            self._owner, os.environ[VARIABLE] = os.getpid(), self._port


def _free_port() -> int:
    """Workers choose at the same time and bind later, so each starts from its pid, which no other has."""
    first = os.getpid() % len(_PORTS)
    for port in itertools.chain(_PORTS[first:], _PORTS[:first]):
        with suppress(OSError), socket() as probe:
            probe.bind(("", port))
            return port
    return _PORTS[first]
