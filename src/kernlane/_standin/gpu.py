"""The GPU that a stand-in claims to be."""

from dataclasses import dataclass

from kernlane._model.targets import Target
from kernlane._model.units import GIB

# KiB that one block may ask for, by capability or else by major, from the CUDA programming guide.
# 10.7's is the oversized limit, which Triton asks for.
_SHARED_MEMORY = {(7, 5): 64, (8, 0): 163, (8, 7): 163, (10, 7): 327, 5: 48, 6: 48, 7: 96, 8: 99, 12: 99}
_LARGEST_SHARED_MEMORY = 227
# Of the V100, A100, H100 and B200. Some kernels are specialised on this number.
_MULTIPROCESSORS = {7: 80, 8: 108, 9: 132}
_MOST_MULTIPROCESSORS = 148


@dataclass(frozen=True)
class Gpu:
    target: Target
    name: str
    memory: int
    multiprocessors: int

    @classmethod
    def typical(cls, target: Target) -> "Gpu":
        multiprocessors = _MULTIPROCESSORS.get(target.major, _MOST_MULTIPROCESSORS)
        return cls(target, f"NVIDIA {target} (Kernlane's stand-in)", 80 * GIB, multiprocessors)

    @property
    def shared_memory(self) -> int:
        """The bytes that one block may ask for."""
        of_the_major = _SHARED_MEMORY.get(self.target.major, _LARGEST_SHARED_MEMORY)
        return 1024 * _SHARED_MEMORY.get(self.target.compute_capability, of_the_major)
