"""What ``kernlane run`` and ``kernlane bench`` were asked to do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kernlane._model.targets import Target

DEFAULT_TIMEOUT = 600.0
FEWEST_ROUNDS = 5

Collect = Literal["auto", "once", "each"]


@dataclass(frozen=True)
class RunRequest:
    """Each field is a flag. ``None`` means that the flag was not given, or for `seed`, that it was ``none``."""

    paths: tuple[str, ...] = ()
    dirs: tuple[str, ...] = ()
    out: Path | None = None
    no_build: bool = False
    devices: str = "auto"
    runner: Literal["pool", "xdist"] = "pool"
    workers: int | None = None
    isolate: Literal["none", "file", "test"] | None = None
    timeout: float | None = None
    time_limit: float | None = None
    retries: int = 0
    seed: int | None = 0
    coverage: bool = False
    coverage_sources: tuple[str, ...] = ()
    fail_under: float | None = None
    compile_only: tuple[Target, ...] = ()
    compile_ahead: bool = False
    size: str | None = None
    max_cases: int | None = None
    manual: Literal["exclude", "include", "only"] = "exclude"
    shard: tuple[int, int] | None = None
    changed: str | None = None
    rerun_failed: Path | None = None
    tests_of: Path | None = None
    rounds: int = 1
    skip_golden: bool = False
    collect: Collect | None = None
    pytest_args: tuple[str, ...] = ()

    @property
    def is_partial(self) -> bool:
        """Whether it asks for a part of a lane, which may well be empty."""
        return bool(self.shard or self.changed or self.rerun_failed or self.tests_of)

    @property
    def uses_the_pool(self) -> bool:
        """As far as the flags tell: a suite's own ``-n 0`` also turns it off."""
        return self.runner == "pool" and self.workers != 0

    @property
    def pool_flags(self) -> list[str]:
        """The flags given that only the pool can honour."""
        given = {
            "--isolate": self.isolate in ("file", "test"),
            "--timeout": self.timeout is not None,
            "--retries": self.retries,
        }
        given |= {"--compile-only": bool(self.compile_only), "--compile-ahead": self.compile_ahead}
        given["--collect"] = self.collect in ("once", "each")
        return [flag for flag, used in given.items() if used]


@dataclass(frozen=True)
class BenchRequest:
    """Each field is a flag."""

    base: str
    paths: tuple[str, ...] = ()
    dirs: tuple[str, ...] = ()
    out: Path | None = None
    threshold: float = 5.0
    max_rounds: int = 20
    devices: str = "auto"
    count: int = 1
    size: str = "full"
    timeout: float | None = None
    time_limit: float | None = None
    pytest_args: tuple[str, ...] = ()
