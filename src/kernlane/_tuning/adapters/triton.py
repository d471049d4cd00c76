"""Triton: its tuner asks for one configuration's timing at a time, and the first question settles them all."""

import contextvars
import functools
import importlib
import inspect
import os
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import triton
import triton.testing
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.cache import FileCacheManager
from triton.runtime.errors import OutOfResources, PTXASError

from kernlane._os.log import log
from kernlane._standin.standin import candidate
from kernlane._tuning.adapters.lookups import work_once
from kernlane._tuning.tuning import Tuning
from kernlane._util.dynamo import call_uncompiled

__tracebackhide__ = True

_Original = Callable[..., Any]
_UNFIT = (OutOfResources, CompileTimeAssertionFailure, PTXASError)
"""The errors for which Triton's tuner passes a configuration over."""
_BRIEF = {"warmup": 5, "rep": 20}
"""Milliseconds, for a trial that others queue behind. Triton's own are 25 and 100."""
_PRUNED, _TIMINGS = "_kernlane_pruned", "_kernlane_timings"
_SEARCHES_ITSELF = "_kernlane_searches_itself"
"""Whether a subclass's ``run`` is doing the work of Triton's. It may store each timing, so none can be made up."""


def attach(tuning: Tuning) -> None:
    _compile_once(tuning)
    _keep_choices_apart(tuning)
    _leave_stored_results_alone(tuning)

    @tuning.wrap(Autotuner, "prune_configs")
    def prune(original: _Original, tuner: Any, /, kwargs: Mapping[str, Any]) -> Any:
        configs = original(tuner, kwargs)
        configs = configs if isinstance(configs, Sequence) else list(configs)
        if tuning.mode != "tune" and vars(tuner).get(_SEARCHES_ITSELF):
            return [call_uncompiled(_Search(tuning, tuner, [*tuner.nargs.values()], kwargs, tuner._bench).one, configs)]
        vars(tuner)[_PRUNED] = configs
        return configs

    @tuning.wrap(Autotuner, "_bench")
    def bench(original: _Original, tuner: Any, /, *args: Any, config: Any, **meta: Any) -> Any:
        search = _Search(tuning, tuner, args, meta, partial(original, tuner, *args, **meta))
        if configs := vars(tuner).pop(_PRUNED, None):
            with tuning.searching():
                timings = call_uncompiled(search.time if tuning.mode == "tune" else search.choose, configs)
            vars(tuner)[_TIMINGS] = list(zip(configs, timings, strict=True))
        for position, (timed, _) in enumerate(answers := vars(tuner).get(_TIMINGS, [])):
            if timed is config:
                return answers.pop(position)[1]
        return search.trial(config)  # A subclass has pruned in its own way.


def _compile_once(tuning: Tuning) -> None:
    owners = (triton, triton.compiler, importlib.import_module("triton.compiler.compiler"))
    compilers = [(owner, "compile") for owner in owners]
    work_once(tuning, compilers, (FileCacheManager, "get_group"), lambda cache, *_: f"triton {cache.key}")

    def build_a_launcher(original: _Original, src: str, *args: Any, **kwargs: Any) -> Any:
        with tuning.once(src):
            return original(src, *args, **kwargs)

    for driver in (sys.modules.get(f"triton.backends.{vendor}.driver") for vendor in ("nvidia", "amd")):
        if hasattr(driver, "compile_module_from_src"):
            tuning.wrap(driver, "compile_module_from_src")(build_a_launcher)


def _keep_choices_apart(tuning: Tuning) -> None:
    def run(is_a_subclass: bool, original: _Original, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if tuning.mode == "tune":
            return original(tuner, *args, **kwargs)
        vars(tuner)[_SEARCHES_ITSELF] = is_a_subclass
        with tuning.own_choices(tuner, "cache"):
            known = len(tuner.cache)
            try:
                return original(tuner, *args, **kwargs)
            except _UNFIT:
                if not known or len(tuner.cache) > known:
                    raise
            # The choice was made for the same key, but for other constants, with which it takes fewer resources.
            tuner.cache.clear()
            return original(tuner, *args, **kwargs)

    @functools.cache
    def take_over(kind: type) -> None:
        if issubclass(kind, Autotuner) and "run" in vars(kind):
            tuning.wrap(kind, "run")(partial(run, kind is not Autotuner))

    @tuning.wrap(Autotuner, "__init__")
    def make(original: _Original, tuner: Any, /, *args: Any, **kwargs: Any) -> None:
        for kind in type(tuner).__mro__:
            take_over(kind)
        original(tuner, *args, **kwargs)

    take_over(Autotuner)


def _leave_stored_results_alone(tuning: Tuning) -> None:
    if hasattr(Autotuner, "check_disk_cache"):

        @tuning.wrap(Autotuner, "check_disk_cache")
        def check_disk(original: _Original, tuner: Any, key: Any, configs: Any, tune: Callable[[], None]) -> Any:
            if tuning.mode == "tune":
                return original(tuner, key, configs, tune)
            tune()
            return False


@dataclass(frozen=True)
class _Search:
    """For one launch that the tuner has no choice for yet."""

    tuning: Tuning
    tuner: Any
    args: Sequence[Any]
    meta: Mapping[str, Any]
    bench: Callable[..., Any]

    def one(self, configs: Sequence[Any]) -> Any:
        name = self.tuner.base_fn.__name__
        return self.tuning.choose(name, configs, self._load, unfit=_UNFIT, prepare=self._compile_on_idle_cores)

    def choose(self, configs: Sequence[Any]) -> list[Any]:
        """Timings by which the chosen configuration wins."""
        chosen = self.one(configs)
        return [[1.0 if config is chosen else 2.0] * 3 for config in configs]

    def time(self, configs: Sequence[Any]) -> list[Any]:
        """A kernel that is defined inside a function has a new tuner at each call, and so shares nothing."""

        def measure() -> list[Any]:
            self._compile_on_idle_cores(configs)
            return list(map(self.trial, configs))

        def fits_here_too(timings: list[Any]) -> bool:
            return self._fits(configs[timings.index(min(timings))])

        kernel = self.tuner.base_fn
        if "<locals>" in kernel.__qualname__:
            return measure()
        place = (kernel.__code__.co_filename, kernel.__code__.co_firstlineno)
        return self.tuning.shared(repr((place, self._key(), *map(str, configs))), measure, fits_here_too)

    def trial(self, config: Any) -> Any:
        with self._as_a_candidate(config):
            self._fits(config)  # What is left to compile or load should not use up the turn.
            with self.tuning.trial() as is_crowded, self._briefly(is_crowded):
                return _plain(self.bench(config=config))

    def _key(self) -> list[object]:
        """As the tuner's own."""
        values = {**self.tuner.nargs, **self.meta}
        types = (str(value.dtype) for value in values.values() if hasattr(value, "dtype"))
        return [*(values[name] for name in self.tuner.keys if name in values), *types]

    @contextmanager
    def _briefly(self, wanted: bool) -> Iterator[None]:
        """A tuner that was given a way of timing keeps it."""
        if not wanted or (usual := self.tuner.do_bench) is not triton.testing.do_bench:
            yield
            return
        self.tuner.do_bench = partial(usual, **_BRIEF)
        try:
            yield
        finally:
            self.tuner.do_bench = usual

    def _compile_on_idle_cores(self, configs: Sequence[Any]) -> None:
        """Workers go through the configurations in different orders, so as not to wait for each other's."""
        mode = getattr(triton, "AsyncCompileMode", None)
        if not mode or "ignore_errors" not in inspect.signature(mode).parameters or _is_compiling_async():
            return
        with _Compilers(self.tuning) as compilers, mode(compilers, ignore_errors=True):
            for config in random.Random(os.getpid()).sample(list(configs), len(configs)):
                with self._as_a_candidate(config), _left_to_the_trial(config):
                    self._compile(config)

    def _fits(self, config: Any) -> bool:
        with _left_to_the_trial(config):
            self._load(config)
            return True
        return False

    def _load(self, config: Any) -> Any:
        """Raises if the device can't launch the kernel. Triton's interpreter has no kernel to load."""
        if kernel := self._compile(config):
            try:
                kernel._init_handles()
            except OutOfResources:
                kernel.module = None  # Some releases would take it for loaded, and launch it.
                raise
            threads = kernel.metadata.num_warps * kernel.metadata.target.warp_size
            if threads > getattr(kernel, "n_max_threads", threads):  # Triton's own trial has loaded it.
                raise OutOfResources(threads, kernel.n_max_threads, "threads")
        return config

    def _compile(self, config: Any) -> Any:
        if config.pre_hook:  # It may set the block shapes of tensor descriptors, which are compiled in.
            config.pre_hook({**self.tuner.nargs, **self.meta, **config.all_kwargs()})
        return self.tuner.fn.run(*self.args, **{**self.meta, **config.all_kwargs(), "warmup": True})

    def _as_a_candidate(self, config: Any) -> Any:
        return candidate(f"{self.tuner.base_fn.__name__}({config})")


class _Compilers(ThreadPoolExecutor):
    def __init__(self, tuning: Tuning) -> None:
        super().__init__(len(os.sched_getaffinity(0)), "kernlane-compiler")
        self._tuning = tuning

    def submit(self, compile_it: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        def on_a_core() -> Any:
            with self._tuning.core():
                return compile_it(*args, **kwargs)

        return super().submit(contextvars.copy_context().run, on_a_core)


@contextmanager
def _left_to_the_trial(config: Any) -> Iterator[None]:
    """Triton's own trial of `config` meets the same error, and raises it or passes the configuration over."""
    try:
        yield
    except Exception as error:
        log.info("Triton can't prepare the configuration %s: %s", config, type(error).__name__)


def _is_compiling_async() -> bool:
    return importlib.import_module("triton.runtime._async_compile").active_mode.get() is not None


def _plain(timing: Any) -> Any:
    """A benchmarker may give a number or several, as NumPy's or torch's scalars."""
    return list(map(float, timing)) if isinstance(timing, list | tuple) else timing
