"""Sets a worker up for its capability."""

import pkgutil
import traceback

import pytest

from kernlane._config.settings import CapabilitySettings


class CapabilitySetup:
    """The environment came with the worker's fork server. This calls the hook, after pinning and before collecting."""

    def __init__(self, name: str, settings: CapabilitySettings) -> None:
        self._name = name
        self._hook = settings.hook
        self._failure: str | None = None

    def pytest_sessionstart(self) -> None:
        try:
            if self._hook:
                pkgutil.resolve_name(self._hook)()
        except Exception:
            self._failure = traceback.format_exc()

    def pytest_runtest_setup(self) -> None:
        if self._failure:
            pytest.fail(
                f"tool.kernlane.capabilities.{self._name}.hook ({self._hook}) failed:\n{self._failure}", pytrace=False
            )
