"""Tells the driver errors that a test handled from those that nobody noticed.

The driver logs a refused launch from inside the failing call, whichever library made it. From that moment the thread is
traced. The refusal was noticed if that very call raises, or if a later exception on the thread speaks of a CUDA error.
"""

import re
import threading
import traceback
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from kernlane._plugin.device.tracing import Tap

_RETURN = re.compile(r"Returning (?P<code>\d+) \((?P<error>\w+)\) from (?P<function>\w+)")
_LAUNCH = re.compile(r"cu(Launch\w*Kernel|GraphLaunch)")
# The CUDA runtime answers these by setting up a context and launching again.
_RETRIED = ("CUDA_ERROR_NOT_INITIALIZED", "CUDA_ERROR_INVALID_CONTEXT", "CUDA_ERROR_CONTEXT_IS_DESTROYED")
# The errors of which cuda.h says that any further work returns the same one.
_STICKY = (226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 911)
_CUDA_ERROR = re.compile(
    r"cuda[ _]?(driver |runtime )?(error|fail)|\[cuda\]|launch (error|fail)|invalid (configuration )?argument"
    r"|too many resources|illegal (address|instruction|memory)",
    re.IGNORECASE,
)
_ASSERTS_AN_EXCEPTION = ("_pytest.raises", "_pytest.python_api", "unittest.case")


@dataclass(frozen=True)
class _Refusal:
    description: str
    frame: FrameType
    instruction: int


@dataclass
class _Thread:
    cause: str = ""
    refusals: list[_Refusal] = field(default_factory=list)
    sticky: bool = False
    asserted: bool = False
    tap: Tap | None = None

    def observe(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "exception" and self.refusals:
            raised_by = (frame, frame.f_lasti)
            unnoticed = [refusal for refusal in self.refusals if (refusal.frame, refusal.instruction) != raised_by]
            self.refusals = [] if _is_cuda_error(argument[1]) else unnoticed
            if self.tap and not self.refusals and not self.sticky:
                self.tap.close()
        elif event == "call" and self.sticky and _ends_a_raises_block(frame):
            self.asserted |= any(map(_is_cuda_error, frame.f_locals.values()))


@dataclass(frozen=True)
class Findings:
    ignored_launches: list[str]
    sticky_error_asserted: bool
    """Whether ``pytest.raises`` or ``assertRaises`` caught it. A bare ``except`` may be hiding a real bug."""


class DriverLog:
    def __init__(self) -> None:
        self._threads: dict[int, _Thread] | None = None

    def start(self) -> None:
        if self._threads is None:
            self._threads = {}

    def stop(self) -> Findings:
        threads, self._threads = list((self._threads or {}).values()), None
        for thread in threads:
            if thread.tap:
                thread.tap.close()
        ignored = [refusal.description for thread in threads for refusal in thread.refusals]
        return Findings(list(dict.fromkeys(ignored)), any(thread.asserted for thread in threads))

    def hear(self, line: str, caller: FrameType | None) -> None:
        """A thread with no Python frames is not judged: its errors may surface on another."""
        if (threads := self._threads) is None or caller is None:
            return
        thread = threads.setdefault(threading.get_native_id(), _Thread())
        if not (returned := _RETURN.search(line)):
            thread.cause = line.strip()
            return
        cause, thread.cause = thread.cause, ""
        if int(returned["code"]) in _STICKY:
            thread.sticky = True
        elif _LAUNCH.match(returned["function"]) and returned["error"] not in _RETRIED:
            place = f"{caller.f_code.co_filename}:{caller.f_lineno}"
            description = f"{returned['error']} from {returned['function']}: {cause or 'no reason given'}, at {place}"
            thread.refusals.append(_Refusal(description, caller, caller.f_lasti))
        else:
            return
        if not (thread.tap and thread.tap.open):
            thread.tap = Tap(thread.observe)


def _is_cuda_error(value: object) -> bool:
    # Lookups fail all the time in healthy code, and their text may hold any name.
    if not issubclass(type(value), Exception) or isinstance(value, LookupError | AttributeError | OSError):
        return False
    assert isinstance(value, Exception)
    return bool(_CUDA_ERROR.search("".join(traceback.format_exception_only(value))))


def _ends_a_raises_block(frame: FrameType) -> bool:
    return frame.f_code.co_name == "__exit__" and frame.f_globals.get("__name__") in _ASSERTS_AN_EXCEPTION
