"""The global random generators of Python, NumPy and torch, behind one interface."""

import abc
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple

from kernlane._os.log import log_once
from kernlane._util.post_import import follow
from kernlane._util.unmocked import pickle

_MOST_SKIPPED = 16384
_WORDS_IN_A_STATE = 624
_MOST_STATES_DRAWN = 200


class Generator(abc.ABC):
    """Each binds its functions when it is made, since a shared fixture may have mocked them by the time of a test."""

    @abc.abstractmethod
    def seed(self, seed: int) -> None: ...

    @abc.abstractmethod
    def state(self) -> Any: ...

    @abc.abstractmethod
    def resume(self, state: Any, variant: int) -> None:
        """Go on from `state`, or from some way past it unless `variant` is zero."""

    @abc.abstractmethod
    def has_moved(self, before: Any, after: Any) -> bool: ...

    @abc.abstractmethod
    def was_seeded(self, before: Any, after: Any) -> bool:
        """As opposed to being left alone, or only drawn from."""


class Twister(Generator):
    """``random`` or ``numpy.random``, which are both the Mersenne Twister."""

    def __init__(self, module: ModuleType) -> None:
        is_numpy = module is not random
        self._seed = module.seed
        self._get, self._set = (module.get_state, module.set_state) if is_numpy else (module.getstate, module.setstate)
        self._skip = module.bytes if is_numpy else module.randbytes

    def seed(self, seed: int) -> None:
        self._seed(seed)

    def state(self) -> Any:
        return self._get()

    def resume(self, state: Any, variant: int) -> None:
        self._set(state)
        if variant:
            self._skip(8 * (1 + variant % _MOST_SKIPPED))

    def has_moved(self, before: Any, after: Any) -> bool:
        return pickle.dumps(before) != pickle.dumps(after)

    def was_seeded(self, before: Any, after: Any) -> bool:
        """It remembers no seed, so this looks whether drawing leads from the one state to the other."""
        if isinstance(before, dict) or isinstance(after, dict):  # NumPy has been given another algorithm.
            return True
        if before[1][1] == after[1][1]:
            return False
        twin = random.Random()
        twin.setstate((3, (*map(int, before[1][:_WORDS_IN_A_STATE]), _WORDS_IN_A_STATE), None))
        for _ in range(_MOST_STATES_DRAWN):
            twin.randbytes(4 * _WORDS_IN_A_STATE)
            if twin.getstate()[1][1] == after[1][1]:
                return False
        return True


class _TorchState(NamedTuple):
    seeds: list[int]
    states: list[Any]
    waiting: int
    """The seed that torch holds for the GPUs' generators, in case they don't exist yet."""


@contextmanager
def _no_stacks() -> Iterator[None]:
    """torch formats the whole stack for each kind of accelerator that has not started, which takes milliseconds."""
    own = vars(sys).get("tracebacklimit")
    sys.tracebacklimit = 0
    try:
        yield
    finally:
        del sys.tracebacklimit
        vars(sys).update({} if own is None else {"tracebacklimit": own})


class Torch(Generator):
    def __init__(self, torch: Any) -> None:
        self._torch, self._seed_all = torch, torch.manual_seed
        self._waiting: dict[int, int] = {}
        """By the CPU's seed, the other one that `resume` has given the GPUs."""

    def seed(self, seed: int) -> None:
        self._waiting = {}
        try:
            with _no_stacks():
                self._seed_all(seed)
        except Exception as error:
            log_once(f"torch.manual_seed raised {error!r}, as it does while a test has mocked torch.cuda")
            for generator in self._all():
                generator.manual_seed(seed)

    def state(self) -> _TorchState:
        seeds, states = [each.initial_seed() for each in self._all()], [each.get_state() for each in self._all()]
        return _TorchState(seeds, states, self._waiting.get(seeds[0], seeds[0]) if seeds else 0)

    def resume(self, state: _TorchState, variant: int) -> None:
        """A GPU's generator may not exist yet, so a variant gives it another seed."""
        self.seed(seed := state.waiting ^ variant)
        self._waiting = dict.fromkeys(state.seeds[:1], seed)
        for generator, own in zip(self._all(), state.states[:1] if variant else state.states, strict=False):
            generator.set_state(own)
        if variant:
            self._torch.rand(1 + variant % _MOST_SKIPPED, dtype=self._torch.float32, device="cpu")

    def has_moved(self, before: _TorchState, after: _TorchState) -> bool:
        return any(not one.equal(other) for one, other in zip(before.states, after.states, strict=False))

    def was_seeded(self, before: _TorchState, after: _TorchState) -> bool:
        return any(one != other for one, other in zip(before.seeds, after.seeds, strict=False))

    def _all(self) -> list[Any]:
        """The GPUs have none until CUDA has started."""
        cpu = follow(self._torch, "default_generator")
        return [cpu, *(follow(self._torch, "cuda.default_generators") or ())] if cpu else []
