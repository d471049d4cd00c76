"""A Triton driver for sample projects that tune as they would on a GPU. Kernels compile, and launches only count time.

Kernlane's own stand-in won't do for that: nothing that is timed on it is shared.
"""

from ctypes import byref, c_void_p
from types import SimpleNamespace

import triton
from signal_box import log
from triton.backends.nvidia.driver import CudaDriver

CLOCK = [0.0]


class Event:
    def __init__(self, enable_timing):
        self.at = None

    def record(self):
        self.at = CLOCK[0]

    def elapsed_time(self, end):
        return end.at - self.at


class Driver(CudaDriver):
    def __init__(self):
        self.utils = SimpleNamespace(
            get_device_properties=lambda _device: {"max_shared_mem": 2**16},
            load_binary=lambda *_args: (None, 0, 32, 0, 256),
        )
        self.get_device_capability = lambda _device: (8, 0)
        self.get_current_device = lambda: 0
        self.get_current_stream = lambda _device=0: 0

    def launcher_cls(self, _source, metadata):
        def launch(*_args):
            CLOCK[0] += 1 / metadata.num_warps

        return launch

    def get_device_interface(self):
        return SimpleNamespace(Event=Event, synchronize=lambda: None)

    def get_empty_cache_for_benchmark(self):
        log("trial")

    def clear_cache(self, _cache):
        pass


class Launching(Driver):
    """It also passes modules and launches on to ``libcuda``, which must be the stand-in."""

    def __init__(self):
        import gpu

        super().__init__()
        self._gpu, self.utils.load_binary = gpu, self._load

    def _load(self, _name, cubin, *_args):
        self._gpu.start()
        self._gpu.check(self._gpu.cuda.cuModuleLoadData(byref(module := c_void_p()), cubin))
        return module.value, module.value, 32, 0, 256

    def launcher_cls(self, source, metadata):
        count_time = super().launcher_cls(source, metadata)

        def launch(programs, _y, _z, _stream, function, *_args):
            def call(_kernel, _blocks, *rest):
                return self._gpu.cuda.cuLaunchKernel(c_void_p(function), programs, *rest)

            self._gpu.check(programs and self._gpu.launch(call=call))
            count_time()

        return launch


triton.runtime.driver.set_active(Driver())
