"""What ``kernlane run`` and ``kernlane bench`` were asked to do. Each flag is declared here, and only here.

Add a new flag after the others, since a request's order is that of its Invoke task's positional parameters.
``python tests/flag_tables.py`` then updates the reference.
"""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Literal, get_args

from kernlane._model import values
from kernlane._model.errors import UsageError
from kernlane._model.flags import Trait, flag, flags_of, switch
from kernlane._model.sanitizers import SLOWDOWNS, of_the_device, tool_in
from kernlane._model.targets import Target
from kernlane._model.values import Value, number, one_of, some_of

DEFAULT_TIMEOUT = 600.0
FEWEST_ROUNDS = 5
SIZES = ("small", "full")
NO_PATCH = "--fail-under-patch has no changed lines to apply to. Add --patch REF, as in --patch origin/main."

Runner = Literal["pool", "xdist"]
Isolate = Literal["none", "file", "test"]
Manual = Literal["exclude", "include", "only"]
Autotune = Literal["tune", "one", "all"]
Collect = Literal["auto", "once", "each"]

_DIRS = "Only these folders of the examples. May repeat."
_DEVICES = "`auto`, `none`, `cuda`, `cuda:0,2-4`, `cpu`, `cpu:2x10GiB`, or a [declared pool](devices.md)."


@dataclass(frozen=True)
class RunRequest:
    """``None`` means that the flag was not given, or for `seed`, that it was ``none``."""

    paths: tuple[str, ...] = ()
    dirs: tuple[str, ...] = flag(values.NAMES, _DIRS, Trait.IN_REPRO, Trait.SHARDS_AGREE, default=())
    devices: str = flag(Value("SPEC"), _DEVICES, Trait.IN_REPRO, Trait.IN_COMMAND, default="auto")
    runner: Runner = flag(one_of(*get_args(Runner)), "What distributes the tests.", Trait.IN_REPRO, default="pool")
    workers: int | None = flag(
        values.COUNT,
        "How many processes run tests. 0 runs them in pytest's own.",
        Trait.IN_REPRO,
        otherwise="[what fits](running.md#workers-and-threads)",
    )
    isolate: Isolate | None = flag(
        one_of(*get_args(Isolate)),
        "A fresh process for each file or test.",
        Trait.NEEDS_POOL,
        Trait.IN_REPRO,
        otherwise="`none`",
        without_pool="none",
    )
    timeout: float | None = flag(
        values.SECONDS,
        "For each test. 0 is no limit.",
        Trait.NEEDS_POOL,
        Trait.IN_REPRO,
        Trait.IN_COMMAND,
        otherwise=f"{DEFAULT_TIMEOUT:g}",
    )
    time_limit: float | None = flag(values.SECONDS, "For the build and all tests.", Trait.IN_REPRO, otherwise="none")
    retries: int = flag(
        values.COUNT, "Rerun a failed test in a fresh worker.", Trait.NEEDS_POOL, Trait.IN_REPRO, default=0
    )
    seed: int | None = flag(
        values.SEED,
        "The number from which each test's seed is derived, or `none`.",
        Trait.IN_REPRO,
        Trait.IN_COMMAND,
        Trait.ALWAYS_STATED,
        Trait.SHARDS_AGREE,
        default=0,
    )
    coverage: bool = switch("Measure the lines of Python, C++ and kernels.", Trait.IN_REPRO, Trait.SHARDS_AGREE)
    coverage_sources: tuple[str, ...] = flag(
        values.NAMES,
        "Measure these paths of the project.",
        Trait.NEEDS_COVERAGE,
        Trait.IN_REPRO,
        default=(),
        otherwise="the setting",
    )
    fail_under: float | None = flag(
        values.PERCENT, "Exit 12 if fewer lines are covered.", Trait.NEEDS_COVERAGE, Trait.IN_REPRO
    )
    compile_only: tuple[Target, ...] = flag(
        values.TARGETS,
        "Use no device, and [compile](compiling.md) each test's kernels for each target, as in `sm_90a,sm_100a`. "
        "`--devices` is ignored.",
        Trait.NEEDS_POOL,
        Trait.IN_REPRO,
        Trait.IN_COMMAND,
        Trait.SHARDS_AGREE,
        default=(),
    )
    compile_ahead: bool = switch(
        "Precompile each test's kernels before the test takes a GPU.", Trait.NEEDS_POOL, Trait.IN_REPRO
    )
    size: str | None = flag(
        one_of(*SIZES),
        "The [size](writing.md#sizes) of the tests' shapes and samples.",
        Trait.IN_REPRO,
        Trait.IN_COMMAND,
        Trait.SHARDS_AGREE,
        otherwise="`small` in CI, else `full`",
    )
    max_cases: int | None = flag(
        values.POSITIVE,
        "Run a [covering sample](writing.md#large-grids) of each parametrised test.",
        Trait.SAMPLES,
        Trait.IN_REPRO,
        Trait.SHARDS_AGREE,
    )
    manual: Manual = flag(
        one_of(*get_args(Manual)),
        "What to do with tests marked `manual`.",
        Trait.IN_REPRO,
        Trait.IN_COMMAND,
        Trait.SHARDS_AGREE,
        default="exclude",
    )
    shard: tuple[int, int] | None = flag(
        values.SHARD, "Run one of several [parts of equal time](ci.md#shards).", Trait.DIVIDES
    )
    changed: str | None = flag(
        values.REVISION,
        "Run only [what the changes since REF can affect](changes.md).",
        Trait.CHOOSES,
        Trait.SHARDS_AGREE,
    )
    rerun_failed: Path | None = flag(
        values.RESULTS_OR_LAST,
        "Run only the tests that did not succeed in that `results.json`, or with none, in the last run.",
        Trait.CHOOSES,
    )
    tests_of: Path | None = flag(values.RESULTS, "Run exactly the tests that a `results.json` lists.", Trait.CHOOSES)
    rounds: int = flag(
        values.POSITIVE, "How often `compare_kernel` runs each kernel.", Trait.IN_REPRO, Trait.IN_COMMAND, default=1
    )
    skip_golden: bool = switch(
        "`compare_kernel` runs no reference, so its tests end as `unchecked`.",
        Trait.IN_REPRO,
        Trait.IN_COMMAND,
        Trait.SHARDS_AGREE,
    )
    no_build: bool = switch("Use the last build, or else what is installed.")
    out: Path | None = flag(
        values.FOLDER, "Where the reports go.", Trait.UNRECORDED, otherwise="`.kernlane/out/default`"
    )
    collect: Collect | None = flag(
        one_of(*get_args(Collect)),
        "`auto` [collects once](collecting.md) and forks the workers, unless an import makes that unsafe; "
        "`once` insists; `each` has every worker collect for itself.",
        Trait.NEEDS_POOL,
        Trait.IN_REPRO,
        Trait.IN_COMMAND,
        otherwise="the setting",
        without_pool="auto",
    )
    autotune: Autotune = flag(
        one_of(*get_args(Autotune)),
        "`tune` lets each [autotuner](autotuning.md) time its configurations; `one` runs one that the seed picks, "
        "and times nothing; `all` runs each test until it has checked them all.",
        Trait.IN_REPRO,
        Trait.IN_COMMAND,
        Trait.SHARDS_AGREE,
        default="tune",
    )
    branch: bool = switch(
        "Also measure the [branches](coverage.md#branches) of Python and C++.",
        Trait.NEEDS_COVERAGE,
        Trait.IN_REPRO,
        Trait.SHARDS_AGREE,
    )
    patch: str | None = flag(
        values.REVISION,
        "List the [lines changed since REF](coverage.md#the-lines-that-you-changed) that no test covered.",
        Trait.NEEDS_COVERAGE,
        Trait.IN_REPRO,
        Trait.SHARDS_AGREE,
    )
    fail_under_patch: float | None = flag(
        values.PERCENT, "Exit 12 if fewer of the lines of `--patch` are covered.", Trait.NEEDS_COVERAGE, Trait.IN_REPRO
    )
    require_kernels: bool = switch(
        "Exit 12 if a kernel of the measured sources was [never compiled](compiling.md#requiring-every-kernel).",
        Trait.IN_REPRO,
        Trait.SHARDS_AGREE,
    )
    base_kernels: Path | None = flag(
        values.FILE, "Show how the kernels' [resources](compiling.md#resources) differ from this `kernels.json`."
    )
    sanitize: tuple[str, ...] = flag(
        some_of(*SLOWDOWNS),
        "Run under these [sanitizers](sanitizers.md), and fail each test that sets one off.",
        Trait.NEEDS_POOL,
        Trait.IN_REPRO,
        Trait.IN_COMMAND,
        Trait.SHARDS_AGREE,
        default=(),
    )
    pytest_args: tuple[str, ...] = ()

    def given(self, traits: Trait) -> list[str]:
        """The spellings of the flags that are set and have one of `traits`."""
        return given_in(vars(self), traits)

    @property
    def is_partial(self) -> bool:
        return bool(self.given(Trait.PARTIAL))

    @property
    def follows_kernels(self) -> bool:
        """Whether the run writes ``kernels.json``."""
        return bool(self.coverage or self.compile_only or self.require_kernels)

    @property
    def uses_the_pool(self) -> bool:
        """As far as the flags tell: a suite's own ``-n 0`` also turns the pool off."""
        return self.runner == "pool" and self.workers != 0

    @property
    def pool_flags(self) -> list[str]:
        """The flags given that only the pool can honour."""
        needy = (each for each in flags_of(self, Trait.NEEDS_POOL) if each.is_set_in(vars(self)))
        return [each.spelling for each in needy if getattr(self, each.name) != each.without_pool]

    def check(self) -> None:
        """Raises if the flags contradict each other."""
        if self.pool_flags and not self.uses_the_pool:
            other = "--runner xdist" if self.runner == "xdist" else "--workers 0"
            raise UsageError(f"{self.pool_flags[0]} needs the pool, which {other} turns off. Drop one of the two.")
        if self.compile_only and self.compile_ahead:
            raise UsageError("--compile-only has no device pass to compile ahead of. Drop --compile-ahead.")
        if self.compile_only and (on_a_gpu := of_the_device(self.sanitize)):
            raise UsageError(
                f"--compile-only runs no kernel for --sanitize {on_a_gpu[0]} to check. Drop one of the two."
            )
        if self.collect == "once" and (tool := tool_in(self.sanitize)):
            raise UsageError(f"--sanitize {tool} starts each worker afresh. Drop --collect once.")
        if len(choosers := self.given(Trait.CHOOSES)) > 1:
            raise UsageError(f"{choosers[0]} and {choosers[1]} each choose the tests. Drop one of the two.")
        idle = [
            each
            for each in self.given(Trait.NEEDS_COVERAGE)
            if each != "--coverage-sources" or not self.follows_kernels
        ]
        if not self.coverage and idle:
            raise UsageError(f"{idle[0]} has no coverage to apply to. Add --coverage.")
        if self.base_kernels and not self.follows_kernels:
            raise UsageError("--base-kernels has no kernels to compare. Add --compile-only.")
        if self.fail_under_patch is not None and not self.patch:
            raise UsageError(NO_PATCH)


def given_in(fields: Mapping[str, object], traits: Trait) -> list[str]:
    """As `RunRequest.given`, for the fields of a request as a results file records them."""
    return [each.spelling for each in flags_of(RunRequest, traits) if each.is_set_in(fields)]


def workload(size: str, fields: Mapping[str, object]) -> str:
    """Names a part of the history. A test that is swept or sanitized says nothing of its usual time and memory."""
    sweeps = ["autotune all"] * (fields.get("autotune") == "all")
    return ", ".join([size, *sweeps, *(f"sanitize {name}" for name in sanitizers_in(fields))])


def sanitizers_in(fields: Mapping[str, object]) -> tuple[str, ...]:
    """For the fields of a request, as they are or as a results file records them."""
    given = fields.get("sanitize")
    return tuple(name for name in SLOWDOWNS if isinstance(given, list | tuple) and name in given)


def restate(fields: Mapping[str, object], trait: Trait) -> list[list[str]]:
    """The words of each flag of ``run`` with `trait` that it takes to get these `fields` again."""
    return [
        each.words(fields.get(each.name))
        for each in flags_of(RunRequest, trait)
        if each.is_set_in(fields) or Trait.ALWAYS_STATED in each.traits
    ]


@dataclass(frozen=True)
class BenchRequest:
    base: str = flag(values.REVISION, "The commit to compare the working tree with.", default=MISSING)
    paths: tuple[str, ...] = ()
    dirs: tuple[str, ...] = flag(values.NAMES, _DIRS, default=())
    threshold: float = flag(
        number("PERCENT", float, 0.1, 1000, "a percentage from 0.1 to 1000, such as 5"),
        "The extra time that misses the gate.",
        default=5.0,
    )
    max_rounds: int = flag(
        number("N", int, FEWEST_ROUNDS, 1000, f"a whole number from {FEWEST_ROUNDS} to 1000"),
        f"After this many rounds, a benchmark is too noisy to tell. At least {FEWEST_ROUNDS}.",
        default=20,
    )
    devices: str = flag(Value("SPEC"), _DEVICES, default="auto")
    count: int = flag(values.POSITIVE, "How many devices to lease.", default=1)
    size: str = flag(one_of(*SIZES), "The [size](writing.md#sizes) for both revisions.", default="full")
    timeout: float | None = flag(values.SECONDS, "For each benchmark. 0 is no limit.", otherwise=f"{DEFAULT_TIMEOUT:g}")
    time_limit: float | None = flag(values.SECONDS, "For the builds, the wait and all rounds.", otherwise="none")
    out: Path | None = flag(values.FOLDER, "Where the reports go.", otherwise="`.kernlane/out/bench`")
    pytest_args: tuple[str, ...] = ()
