"""The stand-in's random generators. They draw as the CPU's do, like the tensors that they fill."""

import struct
from typing import Any

import torch

from kernlane._standin.standin import StandIn

_Real = torch._C.Generator
_STATE = struct.Struct("=QQ")


class _OnTheDevice(_Real):
    """Its state is a GPU's, a seed and an offset, which libraries hand to kernels that make their own numbers."""

    _offset = 0

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> "_OnTheDevice":
        self._offset = offset
        return self

    def get_state(self) -> torch.Tensor:
        return torch.frombuffer(bytearray(_STATE.pack(self.initial_seed(), self._offset)), dtype=torch.uint8)

    def set_state(self, state: torch.Tensor) -> "_OnTheDevice":
        seed, offset = _STATE.unpack(bytes(state.tolist()))
        self.manual_seed(seed)
        return self.set_offset(offset)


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
