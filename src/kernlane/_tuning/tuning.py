"""`Tuning`, which is all that a JIT's tuning adapter needs of Kernlane."""

import json
import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from kernlane._model.request import Autotune
from kernlane._os.files import write_atomically
from kernlane._os.host_locks import HostLock, in_turn
from kernlane._os.log import log
from kernlane._standin.install import INSTALLATION
from kernlane._standin.standin import candidate
from kernlane._standin.tally import describe as describe_error
from kernlane._tuning.cores import Cores
from kernlane._tuning.order import digest, distinct_names, search_for
from kernlane._tuning.session import Session
from kernlane._util.patches import Patches, Wrapper

__tracebackhide__ = True

_Config = TypeVar("_Config")
_Value = TypeVar("_Value")

_PATIENCE = 120.0
"""Seconds for which one holder of a compile or a search is waited for."""
_TRIAL_PATIENCE, _LONGEST_WAIT_FOR_A_TURN = 2.0, 5.0


class Tuning:
    """A run's way with autotuners, as one JIT's adapter sees it."""

    def __init__(self, session: Session, patches: Patches) -> None:
        self._session = session
        self._setup = session.setup
        self._patches = patches
        self._cores = Cores(self._setup.locks, self._setup.cores)
        self._shared: set[str] = set()

    @property
    def mode(self) -> Autotune:
        """It can change from one test to the next, so read it at each use.

        A stand-in has no values to check, and compiles every configuration when it tunes. So there ``all`` is ``tune``.
        """
        mode = self._session.orders.mode
        return "tune" if mode == "all" and INSTALLATION.state.gpus else mode

    def wrap(self, owner: object, name: str) -> Callable[[Wrapper], Wrapper]:
        """Decorate a function to be called in place of `owner.name`, with the original and then its arguments."""
        return self._patches.wrap(owner, name)

    def searching(self) -> AbstractContextManager[None]:
        """The block counts as tuning in the reports."""
        return self._session.stopwatch.running()

    # With one and all

    def choose(
        self,
        kernel: str,
        configs: Sequence[_Config],
        build: Callable[[_Config], _Value],
        *,
        unfit: type[Exception] | tuple[type[Exception], ...] = Exception,
        describe: Callable[[_Config], str] = str,
        prepare: Callable[[list[_Config]], object] | None = None,
    ) -> _Value:
        """Call this in place of timing the `configs`. It gives what `build` returns for the one that is to run.

        `build` raises `unfit` for a configuration that does not compile or fit. If all do, the first error is raised.
        With ``all``, `prepare` is first given those that the test's runs will need, to compile them side by side.
        """
        named = dict(zip(distinct_names(map(describe, configs)), configs, strict=True))
        search, record, errors = search_for(kernel, list(named), self._setup.seed), self._session.record, []
        orders = self._session.orders
        with self.searching():
            if prepare and orders.runs > 1 and search.id not in orders.preferred:
                prepare([named[name] for name in search.configs[: orders.runs]])
            for name in dict.fromkeys((*orders.preferred.get(search.id, ()), *search.configs)):
                record.trying(search, name)
                try:
                    with candidate(search.name(name)):
                        return build(named[name])
                except unfit as error:
                    record.discard(search, name, describe_error(error))
                    errors.append(error)
        try:
            raise errors[0] if errors else ValueError(f"{kernel} has no configuration to choose from")
        finally:
            errors.clear()  # Its tracebacks hold the test's tensors.

    @contextmanager
    def own_choices(self, owner: object, name: str) -> Iterator[None]:
        """In the block, the dictionary `owner.name` has only what such blocks added in this run of the test."""
        if self.mode == "tune":
            yield
            return
        kept = self._session.choices_of(owner, name)
        setattr(owner, name, dict(kept))
        try:
            yield
        finally:
            kept.update(getattr(owner, name))

    # In every mode

    def once(self, key: str) -> AbstractContextManager[object]:
        """Waits while any other on the host is in a block with this `key`. Look in the cache inside the block."""
        return HostLock(self._setup.locks, f"once {key}").held(_PATIENCE)

    def core(self) -> AbstractContextManager[None]:
        """For threads that each compile a configuration. All but one of a process wait here for an idle core."""
        return self._cores.one()

    @contextmanager
    def trial(self) -> Iterator[bool]:
        """Waits for this process's turn to time a kernel on its device. Gives whether others are timing there too."""
        if self._keeps_to_itself:
            yield False
            return
        name = f"trial {_of_the_device('uuid')}"
        with in_turn(self._setup.locks, name, _TRIAL_PATIENCE, _LONGEST_WAIT_FOR_A_TURN) as is_crowded:
            yield is_crowded

    def shared(self, key: str, measure: Callable[[], _Value], holds: Callable[[_Value], bool]) -> _Value:
        """What `measure` has given in another worker, for this `key` and model of GPU, if that `holds` here too.

        Otherwise `measure` is called, and the other workers get its result, which must suit JSON. So it is if this
        process asks again, since the test has then made a new tuner or emptied the old one.
        """
        name = digest(key, _of_the_device("name"))
        if self._keeps_to_itself or name in self._shared:
            return measure()
        self._shared.add(name)
        file = Path(self._setup.folder, f"{name}.shared")
        with self.once(str(file)):
            if not file.exists():
                write_atomically(file, json.dumps(value := measure()))
                return value
        value = json.loads(file.read_bytes())
        return value if holds(value) else measure()

    @property
    def _keeps_to_itself(self) -> bool:
        """A stand-in's timings are made up, and a rank's kernel may wait for the same trial in the other ranks."""
        ranks = sys.modules.get("torch.distributed")
        is_a_rank = ranks is not None and ranks.is_available() and ranks.is_initialized()
        return bool(INSTALLATION.state.gpus or is_a_rank or self._session.orders.exempt)


def attach(name: str, module: ModuleType, session: Session) -> None:
    """An adapter that fails changes nothing."""
    patches = Patches()
    try:
        pkgutil.resolve_name(session.setup.adapters[name])(Tuning(session, patches))
    except Exception as error:
        patches.close()
        release = f"{name} {getattr(module, '__version__', '')}".rstrip()
        session.unhooked[name] = f"the tuning adapter for {release} can't hook it: {describe_error(error)}"
        log.info("%s", session.unhooked[name])


def _of_the_device(attribute: str) -> str:
    """Of torch's current GPU, or empty if the process has none."""
    cuda: Any = sys.modules.get("torch.cuda")
    if not (cuda and cuda.is_initialized()):
        return ""
    return str(getattr(cuda.get_device_properties(cuda.current_device()), attribute, ""))
