"""Why a test failed, where that decides what happens to it next."""

import enum
import re

# As torch, CUDA, HIP, cuBLAS, cuDNN, CuPy, XLA, C++ and Python word it.
_NO_MEMORY = re.compile(
    r"out.?of.?memory|Memory(Error|Allocation)|_ALLOC_FAILED|RESOURCE_EXHAUSTED|bad_alloc|can(no|')t allocate memory",
    re.IGNORECASE,
)
_CUDA_ERROR = re.compile(r"cuda[ _]?(driver |runtime )?(error|init)|No CUDA GPUs", re.IGNORECASE)
# An exception that nothing caught, as the C++ runtime and Python print it.
_TERMINATED = re.compile(r"^terminate called.*(?:\n +what\(\):.*)?", re.MULTILINE)
_TRACEBACK = re.compile(r"^Traceback \(most recent call last\):\n(?: .*\n)+(.*)", re.MULTILINE)


class Cause(enum.Enum):
    OUT_OF_MEMORY = enum.auto()
    DEVICE_ERROR = enum.auto()
    """The driver reported an error, for which the device may be to blame."""
    NOT_COLLECTED = enum.auto()
    """The worker's own collection lacks the test."""
    KILLED = enum.auto()
    """Someone else has sent SIGKILL."""
    SANITIZER = enum.auto()
    OTHER = enum.auto()


def cause_of_exception(error: BaseException) -> Cause:
    """Libraries have few types for these, so the exception's own message counts too. An assertion's never does.

    The exceptions that it was raised from count, and so do those in a group.
    """
    pending, seen, causes = [error], set(), set()
    while pending:
        seen.add(id(error := pending.pop()))
        if not isinstance(error, AssertionError):
            is_a_verdict = not isinstance(error, Exception)  # As that of pytest.fail is.
            causes.add(Cause.OTHER if is_a_verdict else _cause_named_in(f"{type(error).__name__}: {_text_of(error)}"))
            earlier = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
            members = getattr(error, "exceptions", ()) if "ExceptionGroup" in type(error).__name__ else ()
            pending += (each for each in (earlier, *members) if each is not None and id(each) not in seen)
    return min(causes, key=lambda cause: cause.value, default=Cause.OTHER)


def cause_of_abort(stderr: str) -> Cause:
    """For a worker that has died. No Python exception does that, so any that it printed was handled."""
    return _cause_named_in("".join(_TERMINATED.findall(stderr)[-1:]))


def cause_of_death(stderr: str) -> Cause:
    """For a test's child process, whose exception can't be had: the last one that it printed as uncaught."""
    if _TERMINATED.search(stderr):
        return cause_of_abort(stderr)
    last = "".join(_TRACEBACK.findall(stderr)[-1:])
    return Cause.OTHER if last.startswith("AssertionError") else _cause_named_in(last)


def _cause_named_in(text: str) -> Cause:
    if _NO_MEMORY.search(text):
        return Cause.OUT_OF_MEMORY
    return Cause.DEVICE_ERROR if _CUDA_ERROR.search(text) else Cause.OTHER


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # pytest shows such an exception as unprintable.
        return ""
