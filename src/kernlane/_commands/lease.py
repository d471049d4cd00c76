"""``kernlane lease``: run any command under a lease."""

import os
import shutil
import signal
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from kernlane._config.settings import Project
from kernlane._devices.device import Need, why_never
from kernlane._devices.discovery import find_devices
from kernlane._devices.leasing import holding, leased_environment
from kernlane._devices.ledger import Ledger
from kernlane._model.errors import MissingError, UsageError
from kernlane._os import processes
from kernlane._os.signals import MEANT_FOR_A_COMMAND, Interruptions, handling

_SI_KERNEL = 0x80


def lease(project: Project, spec: str, need: Need, command: Sequence[str]) -> int:
    """Returns the command's exit code, as a shell would give it."""
    if not shutil.which(command[0]):
        raise UsageError(f"COMMAND: {command[0]!r} is not a program on PATH, or can't be executed.")
    ledger = Ledger()
    if not (devices := find_devices(spec, project.settings.devices, ledger, os.environ)):
        raise UsageError(f"--devices: {spec!r} leaves nothing to lease. Run the command directly.")
    if reason := why_never(need, devices):
        raise MissingError(f"this lease {reason}")
    # Only the program's name goes into the ledger: everyone can read it, and arguments may hold secrets.
    with (
        Interruptions().watching() as interruptions,
        interruptions.allowed(),
        holding(ledger, devices, need, Path(command[0]).name) as (held, pin),
    ):
        child = processes.start_accompanied(command, os.environ | leased_environment(held, pin), held.descriptor)
    with closing(child):
        status = _wait_passing_signals_on(child)
    if status == -signal.SIGINT:  # A shell's loop stops only for a command that died of it.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return status if status >= 0 else 128 - status


def _wait_passing_signals_on(child: processes.KeptProcess) -> int:
    """Those that the terminal sent are not passed on, since the command got them too."""
    with handling(MEANT_FOR_A_COMMAND, lambda number, _frame: child.signal(number)):
        before = signal.pthread_sigmask(signal.SIG_BLOCK, MEANT_FOR_A_COMMAND)
        while not child.wait(0):
            if (received := signal.sigtimedwait(MEANT_FOR_A_COMMAND, 0.02)) and received.si_code != _SI_KERNEL:
                child.signal(received.si_signo)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return child.status()
