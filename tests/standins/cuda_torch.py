"""As much of a CUDA build of torch as calls a pluggable allocator. A sample project gets it as `torch/__init__.py`."""

import ctypes
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

import gpu

_POINTER, _SIZE = ctypes.c_void_p, ctypes.c_size_t
_hooks = {}
int32 = 4


class _Allocator:
    def __init__(self, allocate, free):
        _hooks["allocate"] = ctypes.CFUNCTYPE(_POINTER, _SIZE, ctypes.c_int, _POINTER)(allocate)
        _hooks["free"] = ctypes.CFUNCTYPE(None, _POINTER, _SIZE, ctypes.c_int, _POINTER)(free)

    def __getattr__(self, setter):
        return lambda address: _hooks.update({setter: ctypes.CFUNCTYPE(None)(address)})


class _Tensor:
    def __init__(self, size):
        gpu.start()
        self.nbytes, self._start, self._free = size, _hooks["allocate"](size, 0, None), _hooks["free"]

    def __del__(self):
        self._free(self._start, self.nbytes, 0, None)

    def data_ptr(self):
        return self._start

    def tolist(self):
        return list((ctypes.c_int32 * (self.nbytes // 4)).from_address(self._start))


def empty(count, dtype, device):
    return _Tensor(count * dtype)


class _Graph:
    def __del__(self):
        _hooks["set_release_pool"]()


@contextmanager
def _capturing(_graph):
    _hooks["set_begin_allocate_to_pool"]()
    yield
    _hooks["set_end_allocate_to_pool_fn"]()


def _statistic(name, field):
    return lambda device=0: _C._cuda_memoryStats(device)[name]["all"][field]


def _refuse():
    raise RuntimeError("CUDAPluggableAllocator does not yet support snapshot. If you need it, please file an issue.")


_C = SimpleNamespace(_cuda_customAllocator=_Allocator, _cuda_changeCurrentAllocator=lambda allocator: None)
version = SimpleNamespace(cuda="13.0")
backends = SimpleNamespace(cudnn=type("Cudnn", (), {"benchmark": SimpleNamespace()})())
cuda = ModuleType("torch.cuda")
vars(cuda).update(
    CUDAGraph=_Graph,
    graph=_capturing,
    empty_cache=lambda: _hooks["set_reset_fn"](),
    memory_allocated=_statistic("allocated_bytes", "current"),
    max_memory_allocated=_statistic("allocated_bytes", "peak"),
    memory_reserved=_statistic("reserved_bytes", "current"),
    reset_peak_memory_stats=lambda device=0: _C._cuda_resetPeakMemoryStats(device),
    memory_snapshot=_refuse,
)
manual_seed = lambda seed: None  # noqa: E731
get_num_threads = int
