"""Which tests have their kernels in the caches already, so that a warm run need not compile ahead.

A receipt is only a forecast. A wrong one costs a compile under a lease, after which it is torn up.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from kernlane._os.files import locked, write_atomically

VERSION = 1

# These choose the caches and the compilers, or change what is compiled.
_MATTERS = re.compile(r"HOME|CUDA_HOME|NVCC_.*|.*CACHE.*|(TRITON|TILELANG|TVM)_.*")
_SOURCES = (".py", ".cu", ".cuh", ".h", ".hpp", ".cpp")

_Stamps = dict[str, str]


class Receipts:
    """A test's receipt holds while its own files are as they were, and so are the modules that all tests share."""

    def __init__(self, folder: Path, gpus: Iterable[object], env: Mapping[str, str]) -> None:
        self._path = folder / "compiled.json"
        settings = sorted((name, value) for name, value in env.items() if _MATTERS.fullmatch(name))
        self._setting = hashlib.sha256(repr((sorted(map(repr, gpus)), settings)).encode()).hexdigest()
        self._stamps: _Stamps = {}
        self._shared: _Stamps = {}
        self._tests: dict[str, _Stamps] = {}
        try:
            stored = json.loads(self._path.read_bytes())
            if (stored["version"], stored["setting"]) == (VERSION, self._setting) and self._hold(stored["shared"]):
                self._shared = stored["shared"]
                self._tests = {test: dict(stamps) for test, stamps in stored["tests"].items()}
        except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
            self._shared, self._tests = {}, {}  # Without receipts, every test is compiled ahead and gets a new one.

    def vouch_for(self, test: str) -> bool:
        return test in self._tests and self._hold(self._tests[test])

    def issue(self, test: str, files: Iterable[str], shared: Iterable[str]) -> None:
        self._tests[test] = {file: _stamp(file) for file in files}
        self._shared |= {file: self._stamp_once(file) for file in shared}

    def tear_up(self, test: str) -> None:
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
