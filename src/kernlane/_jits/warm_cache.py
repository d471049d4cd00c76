"""The warm-cache index: which tests have their kernels in the caches already, and so need no precompiling.

An entry is only a forecast. A wrong entry costs one compile under a lease, and is then forgotten.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from kernlane._jits.libraries import affects_compiling
from kernlane._os.files import locked, write_atomically
from kernlane._os.log import log

VERSION = 1

_SOURCES = (".py", ".cu", ".cuh", ".h", ".hpp", ".cpp")

_Stamps = dict[str, str]


class WarmCache:
    """A test's entry holds while its own files, and the modules that all tests share, are unchanged."""

    def __init__(self, folder: Path, facts: Iterable[object], env: Mapping[str, str]) -> None:
        """`facts`, such as the models of the GPUs, decide with `env` which kernels the tests need."""
        self._path = folder / "compiled.json"
        settings = sorted((name, value) for name, value in env.items() if affects_compiling(name))
        self._setting = hashlib.sha256(repr((sorted(map(repr, facts)), settings)).encode()).hexdigest()
        self._stamps: _Stamps = {}
        self._shared: _Stamps = {}
        self._tests: dict[str, _Stamps] = {}
        try:
            stored = json.loads(self._path.read_bytes())
            if (stored["version"], stored["setting"]) == (VERSION, self._setting) and self._hold(stored["shared"]):
                self._shared = stored["shared"]
                self._tests = {test: dict(stamps) for test, stamps in stored["tests"].items()}
        except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError) as error:
            log.info("%s can't be used, so every test is precompiled: %r", self._path, error)
            self._shared, self._tests = {}, {}

    def is_warm(self, test: str) -> bool:
        return test in self._tests and self._hold(self._tests[test])

    def record(self, test: str, files: Iterable[str], shared: Iterable[str]) -> None:
        self._tests[test] = {file: _stamp(file) for file in files}
        self._shared |= {file: self._stamp_once(file) for file in shared}

    def forget(self, test: str) -> None:
        self._tests.pop(test, None)

    def save(self) -> None:
        stored = {"version": VERSION, "setting": self._setting, "shared": self._shared, "tests": self._tests}
        with locked(self._path.parent):
            write_atomically(self._path, json.dumps(stored))

    def _hold(self, stamps: _Stamps) -> bool:
        return all(self._stamp_once(file) == stamp for file, stamp in stamps.items())

    def _stamp_once(self, file: str) -> str:
        if file not in self._stamps:
            self._stamps[file] = _stamp(file)
        return self._stamps[file]


def _stamp(file: str) -> str:
    """Sources go by content, since a checkout changes their times. A cache entry only has to be there."""
    path = Path(file)
    try:
        return (
            hashlib.sha256(path.read_bytes()).hexdigest()[:16] if path.suffix in _SOURCES else str(path.stat().st_size)
        )
    except OSError:
        return "missing"
