"""Exit codes, and the expected failures that carry them. The CLI prints these without a traceback."""

import enum


class ExitCode(enum.IntEnum):
    """0 to 5 are pytest's."""

    OK = 0
    TESTS_FAILED = 1
    INTERRUPTED = 2
    INTERNAL_ERROR = 3
    USAGE_ERROR = 4
    NOTHING_RAN = 5
    BUILD_FAILED = 10
    MISSING = 11
    GATE_MISSED = 12
    TIME_LIMIT = 124


class KernlaneError(Exception):
    """A failure of the harness rather than of a test. The message names the cause and the fix."""

    exit_code = ExitCode.INTERNAL_ERROR


class UsageError(KernlaneError):
    """A bad flag, setting, marker or input file."""

    exit_code = ExitCode.USAGE_ERROR


class NothingRan(KernlaneError):
    """There is no evidence either way."""

    exit_code = ExitCode.NOTHING_RAN


class BuildError(KernlaneError):
    """The project did not build, or the tests imported another build."""

    exit_code = ExitCode.BUILD_FAILED


class MissingError(KernlaneError):
    """A device or a tool that the run needs is absent or broken."""

    exit_code = ExitCode.MISSING


class CoverageError(KernlaneError):
    """Coverage could not be merged, or came out empty."""


class GateError(KernlaneError):
    """A figure is below the threshold set for it."""

    exit_code = ExitCode.GATE_MISSED


class Cancelled(KernlaneError):
    """A signal asked the run to stop."""

    exit_code = ExitCode.INTERRUPTED


class TimeLimitReached(KernlaneError):
    """``--time-limit`` ran out."""

    exit_code = ExitCode.TIME_LIMIT
