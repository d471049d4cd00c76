"""TileLang: its tuner tries a configuration by launching it, so a choice is a search of one that times nothing."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import tilelang.profiler
from tilelang.autotuner.tuner import AutoTuneImpl, AutoTuner
from tilelang.cache.kernel_cache import KernelCache

from kernlane._tuning.adapters.lookups import work_once
from kernlane._tuning.tuning import Tuning

__tracebackhide__ = True

_Original = Callable[..., Any]
_Config = Mapping[str, object]
_ERRORS = "_kernlane_errors"
_is_a_trial: ContextVar[bool] = ContextVar("is_a_trial", default=False)
_is_plain: ContextVar[bool] = ContextVar("is_plain", default=False)


def attach(tuning: Tuning) -> None:
    kernels, results = (KernelCache, "_load_kernel_from_disk"), (AutoTuner, "_load_result_from_disk")
    work_once(tuning, [(KernelCache, "cached")], kernels, lambda _cache, key, *_, **__: f"tilelang kernel {key}")
    work_once(tuning, [(AutoTuner, "run")], results, lambda _tuner, key: f"tilelang search {key}")
    _choose(tuning)
    _compile_on_idle_cores(tuning)
    _take_turns(tuning)


def _choose(tuning: Tuning) -> None:
    @tuning.wrap(AutoTuneImpl, "__call__")
    def call(original: _Original, decorated: Any, /, *args: Any, **kwargs: Any) -> Any:
        with tuning.own_choices(decorated, "_tuner_cache"):
            return original(decorated, *args, **kwargs)

    @tuning.wrap(AutoTuner, "generate_cache_key")
    def key(original: _Original, *args: Any, **kwargs: Any) -> Any:
        """With no key, the tuner neither looks for a result nor stores one."""
        return original(*args, **kwargs) if tuning.mode == "tune" else None

    @tuning.wrap(AutoTuner, "run")
    def run(original: _Original, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if tuning.mode == "tune" or not (configs := _configs_of(tuner)) or _was_given_one(tuner, configs[0]):
            with tuning.searching():
                return original(tuner, *args, **kwargs)

        def search_of_one(config: _Config) -> Any:
            tuner.configs, errors = [config], vars(tuner).setdefault(_ERRORS, [])
            try:
                return original(tuner, *args, **kwargs)
            except Exception as error:  # The tuner only logs why a configuration failed.
                raise error from (errors[0] if errors else error.__cause__)
            finally:
                tuner.configs = configs
                del vars(tuner)[_ERRORS]

        name = getattr(tuner.fn, "__name__", "kernel")
        return tuning.choose(name, configs, search_of_one, describe=_describe)


def _describe(config: _Config) -> str:
    return ", ".join(f"{name}={value}" for name, value in config.items())


def _configs_of(tuner: Any) -> list[_Config]:
    if callable(tuner.configs):
        args, kwargs = tuner._kernel_parameters
        tuner.configs = tuner.configs(*args, **dict(kwargs))
    return list(tuner.configs)


def _was_given_one(tuner: Any, config: _Config) -> bool:
    """The tuner searches nothing if the caller has set a tunable parameter."""
    args, kwargs = tuner._kernel_parameters or ((), ())
    return not config.keys().isdisjoint([*dict(kwargs), *list(tuner._function_parameters or ())[: len(args)]])


def _noting_errors(tuner: Any, function: _Original, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except Exception as error:
        vars(tuner).get(_ERRORS, []).append(error)
        raise


def _compile_on_idle_cores(tuning: Tuning) -> None:
    @tuning.wrap(AutoTuner, "_prepare_compile_execution")
    def start_compiling(original: _Original, tuner: Any, *, compile_func: _Original, **options: Any) -> Any:
        is_plain = not any("pass_configs" in config for config in tuner.configs)

        def on_a_core(**config: object) -> Any:
            _is_plain.set(is_plain)
            with tuning.core():
                return _noting_errors(tuner, compile_func, **config)

        ungrouped = {"grouped_compile_active": False} if _ERRORS in vars(tuner) else {}
        return original(tuner, compile_func=on_a_core, **options | ungrouped)

    @tuning.wrap(AutoTuneImpl, "__post_init__")
    def unlock(original: _Original, decorated: Any) -> None:
        original(decorated)
        if hasattr(decorated, "_pass_configs_lock"):
            decorated._pass_configs_lock = _UnlessPlain(decorated._pass_configs_lock)


@dataclass(frozen=True)
class _UnlessPlain:
    """Some releases compile one configuration at a time, which only a search with ``pass_configs`` needs."""

    lock: Any

    def __enter__(self) -> None:
        if not _is_plain.get():
            self.lock.acquire()

    def __exit__(self, *_error: object) -> None:
        if not _is_plain.get():
            self.lock.release()


def _take_turns(tuning: Tuning) -> None:
    @tuning.wrap(AutoTuner, "_benchmark_target")
    def try_out(original: _Original, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        token = _is_a_trial.set(True)
        try:
            return _noting_errors(tuner, original, tuner, *args, **kwargs)
        finally:
            _is_a_trial.reset(token)

    @tuning.wrap(tilelang.profiler, "do_bench")
    def time(original: _Original, launch: Callable[[], object], *args: Any, **kwargs: Any) -> Any:
        if not _is_a_trial.get():
            return original(launch, *args, **kwargs)
        if tuning.mode != "tune":
            launch()  # Only a launch shows that the kernel fits.
            return 1.0
        with tuning.trial():
            return original(launch, *args, **kwargs)
