"""Records coverage inside each Python process of a run. ``sitecustomize`` starts it.

coverage.py traces, and decides when to save: at exit, ``os._exit`` and SIGTERM. But a kill during a save can
ruin its database, earlier tests' lines included. So each save moves the new lines on to a log that is only appended to.
"""

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from kernlane._coverage import sigterm
from kernlane._impact.reads import Reads
from kernlane._kernels import boot as kernels
from kernlane._util import unmocked

if TYPE_CHECKING:
    from coverage import Coverage, CoverageData


class _Recorder:
    def __init__(self, folder: Path, tracer: "Coverage") -> None:
        self._folder = folder
        self._tracer = tracer
        self._logged: dict[str, set[Any]] = {}
        self.reads = Reads(folder / "reads", os.environ.get("KERNLANE_ROOT", "/"))
        hub = os.environ.get("KERNLANE_GCOV_HUB")
        self._hub = ctypes.CDLL(hub) if hub else None

    def begin(self, activity: str) -> None:
        """Leave word that there is unsaved work. If the word is still there at the merge, the work was lost."""
        _write(self._unsaved(), f"the lines of {activity} are lost: the process died before it saved them")

    def resume(self, tracer: Any, activity: str) -> None:
        """Put the tracer back after code that took it away."""
        sys.settrace(tracer)
        _write(self._unsaved().with_suffix(".untraced"), f"some lines of {activity} are lost: it called sys.settrace")

    def begin_process(self) -> None:
        self.reads.mark_process()
        test = os.environ.get("PYTEST_CURRENT_TEST")
        self.begin(f"a process started by {test}" if test else f"the process `{' '.join(sys.orig_argv)[:200]}`")

    def save(self) -> None:
        with sigterm.deferred():
            self._flush()
            kernels.save()
            with suppress(FileNotFoundError):
                unmocked.os.unlink(self._unsaved())

    def forget(self, pid: int) -> None:
        self._unsaved().with_name(str(pid)).unlink(missing_ok=True)

    def collect(self, path: str) -> None:
        """What has run so far is put down to what was being collected until now."""
        with sigterm.deferred():
            self._flush()
        self.reads.collect(path)
        _report_lines_again()

    def save_and_exec(self, execute: Callable[..., object], *args: object, **kwargs: object) -> None:
        self.save()
        execute(*args, **kwargs)

    def _flush(self) -> None:
        self._log_new_lines()
        if self._hub:
            self._hub.kernlane_flush()

    def _log_new_lines(self) -> None:
        data = self._tracer.get_data()
        new = {}
        for file in (files := data.measured_files()):
            logged = self._logged.setdefault(file, set())
            if ran := traced_in(data, file):
                self.reads.note_lines_in(file)
            if lines := ran - logged:
                new[file] = sorted(lines)
                logged |= lines
        if new:
            log = self._folder / "python" / f"{unmocked.os.getpid()}.log"
            unmocked.write(log, b"\n" + unmocked.json.dumps(new).encode(), os.O_APPEND)
        if files:
            data.erase()

    def _unsaved(self) -> Path:
        return self._folder / "unsaved" / str(unmocked.os.getpid())


_recorder: _Recorder | None = None


def traced_in(data: "CoverageData", file: str) -> set[Any]:
    """The lines that ran, or with ``--branch``, each step from one line to another."""
    return set((data.arcs(file) if data.has_arcs() else data.lines(file)) or ())


def start(folder: str) -> None:
    global _recorder
    import coverage

    # coverage.py's .pth file has usually started it by now, but that file is not read from PYTHONPATH.
    tracer = coverage.Coverage.current() or coverage.process_startup()
    if tracer is not None:
        _recorder = _Recorder(Path(folder), tracer)
        tracer.save = _recorder.save  # type: ignore[method-assign]
        for name in ("execv", "execve"):  # The other forms call these.
            setattr(os, name, functools.partial(_recorder.save_and_exec, getattr(os, name)))
        os.register_at_fork(after_in_child=_recorder.begin_process)
        sigterm.make_reliable()
        _recorder.begin_process()


def serve(test_file: str | None) -> None:
    """From here on, what this process and its children depend on is put down to `test_file`.

    That may also be `reads.SHARED` or `reads.COLLECTING`. With ``None``, nothing is logged for the dependency map.
    """
    if _recorder:
        _recorder.reads.serve(test_file)
        if test_file:
            _report_lines_again()


@contextmanager
def collecting(path: Path) -> Iterator[None]:
    """In a collecting process, what runs in the block is put down to the test file or the folder `path`."""
    if not _recorder or not (outer := _recorder.reads.collected):
        yield
        return
    _recorder.collect(str(path))
    try:
        yield
    finally:
        _recorder.collect(outer)


def excuse(pid: int | None) -> None:
    """For a fork that runs none of the project's code, so that nothing is lost if it is killed."""
    if _recorder and pid:
        _recorder.forget(pid)


def note_plugin(plugin: ModuleType) -> None:
    if _recorder:
        _recorder.reads.note_plugin(plugin)


@contextmanager
def saved(activity: str) -> Iterator[None]:
    """Put what ran up to the end of the block, in every language, beyond the reach of a later crash."""
    if _recorder:
        _recorder.begin(activity)
    tracer = sys.gettrace()
    try:
        yield
    finally:
        if _recorder:
            if tracer and not sys.gettrace():
                _recorder.resume(tracer, activity)
            _recorder.save()


def _report_lines_again() -> None:
    """Where coverage.py uses ``sys.monitoring``, Python reports each line only the first time that the line runs."""
    if sys.version_info >= (3, 12):
        sys.monitoring.restart_events()


def _write(path: Path, sentence: str) -> None:
    unmocked.write(path, sentence.encode(errors="backslashreplace"), os.O_TRUNC)
