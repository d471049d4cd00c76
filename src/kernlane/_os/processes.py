"""Child processes that leave nothing behind.

Each child runs under a *keeper*: a parent in a session of its own that adopts every orphan below it. When the child
exits, or when the line to its owner closes (as it does if the owner is killed), the keeper ends all that is left.
It only ever signals its own descendants.
"""

import ctypes
import os
import select
import signal
import socket
import struct
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import psutil

from kernlane._model.errors import ExitCode
from kernlane._os.log import log
from kernlane._os.machine import as_a_broken_machine
from kernlane._os.signals import MEANT_FOR_A_COMMAND, die_with_parent
from kernlane._util.text import print_error, say

_PR_SET_CHILD_SUBREAPER = 36
_STATUS = struct.Struct("i")
_GRACE_SECONDS = 2.0
_GIVE_UP_SECONDS = 30.0
Alarms = Sequence[tuple[float, int]]
"""Times by ``time.monotonic``, each with a signal that the keeper then sends, unless the owner has sent it."""


class KeptProcess:
    """The owner's end of the line to a keeper. Closing it ends the child and all below it."""

    def __init__(self, line: socket.socket, keeper: int | None = None) -> None:
        self._line = line
        self._keeper = keeper

    def fileno(self) -> int:
        """Readable once everything has ended."""
        return self._line.fileno()

    def signal(self, number: int) -> None:
        """Signal the child, if it still lives. The keeper is its parent, so the pid can't have been reused."""
        with suppress(ConnectionError):
            self._line.send(bytes([number]))
        self._wake_the_keeper()

    def wait(self, seconds: float) -> bool:
        """Whether everything ended within `seconds`."""
        return _readable([self.fileno()], seconds) != []

    def status(self) -> int:
        """Wait for the child's exit code, negative for a signal. A keeper that was killed took its child along."""
        with suppress(ConnectionError):
            if data := self._line.recv(_STATUS.size):
                return int(_STATUS.unpack(data)[0])
        return -signal.SIGKILL

    def close(self) -> None:
        self._line.close()
        if self._keeper is not None:
            self._wake_the_keeper()
            os.waitpid(self._keeper, 0)

    def _wake_the_keeper(self) -> None:
        """It may have been stopped. It is this process's child, and is not reaped until `close`."""
        if self._keeper is not None:
            os.kill(self._keeper, signal.SIGCONT)


def start(
    command: Sequence[str],
    env: Mapping[str, str],
    *,
    output: int | None = None,
    alarms: Alarms = (),
    folder: Path | None = None,
) -> KeptProcess:
    """Run `command` under a keeper. `output` is a descriptor for its standard output and error."""
    ours, theirs = socket.socketpair()

    def become_keeper() -> None:
        ours.close()
        os.chdir(folder or ".")
        keep(lambda: _execute(command, env, output), theirs, alarms=alarms)

    with theirs:
        return KeptProcess(ours, fork(become_keeper))


def start_accompanied(command: Sequence[str], env: Mapping[str, str], lock: int) -> KeptProcess:
    """Run `command` in the foreground, with a companion that keeps `lock` open until its last descendant has ended.

    Unlike a keeper, the companion ends nothing, and stays when its owner goes.
    """
    ours, theirs = socket.socketpair()

    def become_command() -> None:
        os.set_inheritable(lock, True)
        _execute(command, env, None)

    def become_companion() -> None:
        ours.close()
        _adopt_orphans()
        child = fork(become_command)
        _ignore_requests_to_stop()
        os.closerange(0, 3)  # A pipeline must not wait for the companion.
        status = _watch(child, theirs, when_abandoned=None)
        if not _reap():
            os.close(lock)
        _report(theirs, status)
        with suppress(ChildProcessError):
            while True:
                os.wait()

    with theirs:
        fork(become_companion)
    return KeptProcess(ours)


def _execute(command: Sequence[str], env: Mapping[str, str], output: int | None) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if output is not None:
        os.dup2(output, 1)
        os.dup2(output, 2)
    try:
        os.execvpe(command[0], list(command), env)
    except OSError as error:
        print_error(f"{command[0]} can't be run: {error.strerror}")
        leave(126)


def python_command(module: str, *args: str) -> list[str]:
    """A command that calls `module`'s ``main``. Unlike ``-m``, it keeps the working directory off ``sys.path``."""
    code = f"import sys; sys.path[:] = filter(None, sys.path); from {module} import main; main(*sys.argv[1:])"
    return [sys.executable, "-c", code, *args]


def fork(main: Callable[[], object]) -> int:
    """Call `main` in a new process that never returns into the caller's code."""
    flush_output()
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # An at-fork hook would print it, and go on.
    pid = None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # It is about threads, which callers have looked at.
            pid = os.fork()
    finally:
        if pid != 0:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    if pid:
        return pid
    code = ExitCode.INTERNAL_ERROR
    try:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        main()
        code = ExitCode.OK
    except KeyboardInterrupt:
        code = ExitCode.INTERRUPTED
    except BaseException as error:
        if problem := as_a_broken_machine(error):
            code = problem.exit_code
            log.info("process %d ends, since %s", os.getpid(), problem)
        else:
            traceback.print_exc()
    finally:
        leave(code)


def leave(code: int) -> NoReturn:
    """Exit without tearing the interpreter down, which takes a quarter of a second once torch is loaded."""
    try:
        flush_output()
    finally:
        os._exit(code)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        if stream and not stream.closed:
            stream.flush()
    ctypes.CDLL(None).fflush(None)


def keep(
    main: Callable[[], object], line: socket.socket, *, only_child: Sequence[int] = (), alarms: Alarms = ()
) -> None:
    """Turn this process into the keeper of a child that calls `main`, and that alone has `only_child` open."""
    os.setsid()
    _adopt_orphans()
    keeper = os.getpid()

    def become_child() -> None:
        line.close()
        os.setpgid(0, 0)  # A test that signals its whole group must not hit the keeper.
        die_with_parent(signal.SIGKILL, keeper)
        main()

    child = fork(become_child)
    for descriptor in only_child:
        os.close(descriptor)
    _ignore_requests_to_stop()
    status = _watch(child, line, when_abandoned=signal.SIGKILL, alarms=alarms)
    _end_descendants()
    _report(line, status)


def _adopt_orphans() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def _ignore_requests_to_stop() -> None:
    for number in MEANT_FOR_A_COMMAND:
        signal.signal(number, signal.SIG_IGN)


def _report(line: socket.socket, status: int) -> None:
    with suppress(ConnectionError):
        line.send(_STATUS.pack(status))


def _watch(child: int, line: socket.socket, when_abandoned: int | None, alarms: Alarms = ()) -> int:
    """Reap orphans and pass signals on, until the child has ended. If the owner goes, it gets `when_abandoned`."""
    woken, wake = os.pipe2(os.O_NONBLOCK)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == child:
            return os.waitstatus_to_exitcode(status)
        if pid:
            continue
        ready = _readable([woken, line.fileno()], max(0.0, alarms[0][0] - time.monotonic()) if alarms else None)
        if woken in ready:
            os.read(woken, 4096)
            continue
        if not (number := next(iter(line.recv(1)), when_abandoned) if ready else alarms[0][1]):
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        alarms = [alarm for alarm in alarms if alarm[1] != number]
        os.kill(child, number)
        if number == signal.SIGKILL:
            return -number  # Without waiting: a process stuck in a driver may never die.


def _end_descendants() -> None:
    """Ask first, so that they can clean up and save their coverage; then insist."""
    began = time.monotonic()
    asked: set[psutil.Process] = set()
    while _reap():
        left = psutil.Process().children(recursive=True)
        if (elapsed := time.monotonic() - began) > _GIVE_UP_SECONDS:
            say(f"these processes can't be killed, and are left behind: {', '.join(str(p.pid) for p in left)}")
            return
        for process in left:
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                if elapsed > _GRACE_SECONDS:
                    process.kill()
                elif process not in asked:
                    asked.add(process)
                    process.terminate()
        time.sleep(0.01)


def _reap() -> bool:
    """Collect the children that have ended, and say whether any are left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _readable(descriptors: list[int], seconds: float | None) -> list[int]:
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poll.poll(None if seconds is None else min(seconds * 1000, 2**31 - 1))]


def children_of(pid: int) -> list[int]:
    """psutil reads every process on the host, which is too slow for each test where the kernel can list children."""
    with suppress(psutil.Error, FileNotFoundError, ProcessLookupError):
        if not Path(f"/proc/{pid}/task/{pid}/children").exists():
            return [child.pid for child in psutil.Process(pid).children()]
        return [
            int(child) for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_bytes().split()
        ]
    return []


def is_multiprocessings_own(command: str) -> bool:
    """Whether multiprocessing keeps this process for itself. A process that has ended has no command, and counts."""
    return not command or "multiprocessing.resource_tracker" in command or "multiprocessing.forkserver" in command


def oom_kills() -> int:
    """How many processes the kernel has killed for want of memory since it started."""
    with suppress(FileNotFoundError):
        for line in Path("/proc/vmstat").read_text().splitlines():
            if line.startswith("oom_kill "):
                return int(line.split()[1])
    return 0


def describe_exit(status: int, *, out_of_memory: bool = False) -> str:
    """How a process ended, to follow its name in a sentence."""
    if status >= 0:
        return f"exited with code {status}"
    if status == -signal.SIGKILL and out_of_memory:
        return "was killed by SIGKILL when the kernel's OOM killer ran: the host or its cgroup is out of memory"
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    return f"was killed by {name} ({signal.strsignal(-status)})"
