"""Records coverage inside each Python process of a run. ``sitecustomize`` starts it.

coverage.py traces, and decides when to save: at exit, ``os._exit`` and SIGTERM. But a kill during a save can
ruin its database, earlier tests' lines included. So each save moves the new lines on to a log that is only appended to.
"""

import atexit
import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernlane._coverage import autograd, sigterm
from kernlane._impact.watching.log import OWNER, ROOTS, Kind
from kernlane._impact.watching.reads import Reads
from kernlane._kernels import boot as kernels
from kernlane._os.writers import flush_files
from kernlane._util import unmocked

if TYPE_CHECKING:
    from coverage import Coverage, CoverageData


class _Recorder:
    def __init__(self, folder: Path, tracer: "Coverage") -> None:
        self._folder = folder
        self._tracer = tracer
        self._logged: dict[str, set[Any]] = {}
        self.reads = Reads(folder / "reads") if {OWNER, ROOTS} <= os.environ.keys() else None
        hub = os.environ.get("KERNLANE_GCOV_HUB")
        self._hub = ctypes.CDLL(hub) if hub else None

    def begin(self, activity: str) -> None:
        """Leave word that there is unsaved work. If the word is still there at the merge, the work was lost."""
        _write(self._unsaved(), f"the lines of {activity} are lost: the process died before it saved them")

    def resume(self, tracer: Any, activity: str) -> None:
        """Put the tracer back after code that took it away."""
        sys.settrace(tracer)
        if self.reads:
            self.reads.note(Kind.PROGRAM, "sys.settrace", "", ())
        _write(self._unsaved().with_suffix(".untraced"), f"some lines of {activity} are lost: it called sys.settrace")

    def begin_process(self) -> None:
        if self.reads:
            self.reads.note_process()
        test = os.environ.get("PYTEST_CURRENT_TEST")
        self.begin(f"a process started by {test}" if test else f"the process `{' '.join(sys.orig_argv)[:200]}`")

    def save(self) -> None:
        with sigterm.deferred():
            self.flush()
            kernels.save()
            with suppress(FileNotFoundError):
                unmocked.os.unlink(self._unsaved())

    def forget(self, pid: int) -> None:
        self._unsaved().with_name(str(pid)).unlink(missing_ok=True)

    def save_and_exec(self, execute: Callable[..., object], *args: object, **kwargs: object) -> None:
        self.save()
        execute(*args, **kwargs)

    def flush(self) -> None:
        self._log_new_lines()
        if self._hub:
            if self.reads:
                self.reads.export()
            self._hub.kernlane_flush()

    def _log_new_lines(self) -> None:
        data = self._tracer.get_data()
        new, ran = {}, {file: traced_in(data, file) for file in data.measured_files()}
        for file, traced in ran.items():
            logged = self._logged.setdefault(file, set())
            if lines := traced - logged:
                new[file] = sorted(lines)
                logged |= lines
        if self.reads:
            self.reads.note_lines({file: data.lines(file) or () for file, traced in ran.items() if traced})
        if new:
            log = self._folder / "python" / f"{unmocked.os.getpid()}.log"
            unmocked.write(log, b"\n" + unmocked.json.dumps(new).encode(), os.O_APPEND)
        if ran:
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
        atexit.register(flush_files)  # In a traced process, Python may exit without flushing one that was left open.
        sigterm.make_reliable()
        autograd.trace_its_threads()
        _recorder.begin_process()


def reads() -> Reads | None:
    """This process's, if the run makes a dependency map."""
    return _recorder.reads if _recorder else None


def flush() -> None:
    """Log what has run so far, so that what runs next can be told from it."""
    if _recorder:
        with sigterm.deferred():
            _recorder.flush()
        report_lines_again()


def excuse(pid: int | None) -> None:
    """For a fork that runs none of the project's code, so that nothing is lost if it is killed."""
    if _recorder and pid:
        _recorder.forget(pid)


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


def go_on_to(activity: str) -> None:
    """Inside a `saved` block, save what has run so far. A crash then loses only the lines of `activity`."""
    if _recorder:
        _recorder.save()
        _recorder.begin(activity)


def report_lines_again() -> None:
    """Where coverage.py uses ``sys.monitoring``, Python reports each line only the first time that the line runs."""
    if sys.version_info >= (3, 12):
        sys.monitoring.restart_events()


def _write(path: Path, sentence: str) -> None:
    unmocked.write(path, sentence.encode(errors="backslashreplace"), os.O_TRUNC)
