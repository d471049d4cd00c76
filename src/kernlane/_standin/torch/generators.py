"""The stand-in's random generators. They draw as the CPU's do, like the tensors that they fill."""

import struct
from typing import Any

import torch

from kernlane._standin.standin import StandIn

_Real = torch._C.Generator
_STATE = struct.Struct("=QQ")
_STEP = 4
_PLACES: dict[tuple[int, int], bytes] = {}
"""The CPU's state for each seed and offset that has been given out, so that the same numbers follow it again."""


class _OnTheDevice(_Real):
    """Its state is a GPU's, a seed and an offset, which libraries hand to kernels that make their own numbers."""

    def __init__(self) -> None:
        self._settle(0)

    def manual_seed(self, seed: int) -> "_OnTheDevice":
        super().manual_seed(seed)
        return self._settle(0)

    def get_offset(self) -> int:
        """It moves on if numbers have been drawn since the last look."""
        if (now := self._of_the_cpu()) != self._seen:
            self._settle(self._offset + _STEP)
            _PLACES[self.initial_seed(), self._offset] = now
        return self._offset

    def set_offset(self, offset: int) -> "_OnTheDevice":
        super().manual_seed(self.initial_seed())
        if place := _PLACES.get((self.initial_seed(), offset)):
            super().set_state(_as_a_tensor(place))
        return self._settle(offset)

    def get_state(self) -> torch.Tensor:
        return _as_a_tensor(_STATE.pack(self.initial_seed(), self.get_offset()))

    def set_state(self, state: torch.Tensor) -> "_OnTheDevice":
        seed, offset = _STATE.unpack(bytes(state.tolist()))
        return self.manual_seed(seed).set_offset(offset)

    def _settle(self, offset: int) -> "_OnTheDevice":
        self._offset, self._seen = offset, self._of_the_cpu()
        return self

    def _of_the_cpu(self) -> bytes:
        return bytes(super().get_state().tolist())


def _as_a_tensor(state: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(state), dtype=torch.uint8)


class _Impostor(type):
    def __call__(cls, device: Any = "cpu") -> Any:
        return _Real() if str(device).startswith("cpu") else _OnTheDevice()

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Real)

    def __getattr__(cls, name: str) -> Any:
        return getattr(_Real, name)


def replace(standin: StandIn) -> None:
    default = _OnTheDevice()
    standin.patch(torch, "Generator", _Impostor("Generator", (), {}))
    standin.patch(torch.cuda, "default_generators", (default,))
    standin.wrap(torch.cuda, "get_rng_state")(lambda *_args, **_kwargs: default.get_state())
    standin.wrap(torch.cuda, "get_rng_state_all")(lambda *_args: [default.get_state()])
