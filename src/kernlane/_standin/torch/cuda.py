"""What ``torch.cuda`` answers for the stand-in."""

import uuid
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch

from kernlane._model.units import MIB
from kernlane._standin.gpu import Gpu
from kernlane._standin.standin import StandIn
from kernlane._standin.state import StandInState
from kernlane._standin.toolchain import first_release
from kernlane._standin.torch import generators

DEVICE = torch.device("cuda", 0)

# Benchmarks repeat a kernel to fill some milliseconds, so a long time keeps them short.
_MILLISECONDS = 1000.0
_DO_NOTHING = (
    "init",
    "_lazy_init",
    "_sleep",
    "synchronize",
    "set_device",
    "set_stream",
    "empty_cache",
    "ipc_collect",
    "reset_peak_memory_stats",
    "reset_max_memory_allocated",
    "reset_accumulated_memory_stats",
    "set_per_process_memory_fraction",
    "set_sync_debug_mode",
    "set_rng_state",
    "set_rng_state_all",
)
_ARE_ZERO = ("current_device", "memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved")
_MEASURES = {*_ARE_ZERO[1:], "memory_stats", "mem_get_info"}


def _always(value: object) -> Callable[..., Any]:
    return lambda *_args, **_kwargs: value


class _Inert:
    """Takes any arguments, and does nothing as a context."""

    def __init__(self, *_args: object, **_kwargs: object) -> None:
        pass

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_error: object) -> None:
        pass


class Event(_Inert):
    record = wait = synchronize = _always(None)
    query, elapsed_time = _always(True), _always(_MILLISECONDS)


class Stream(_Inert):
    device, device_index, cuda_stream, stream_id, priority = DEVICE, 0, 0, 0, 0
    wait_event = wait_stream = synchronize = _always(None)
    query, is_capturing, record_event = _always(True), _always(False), _always(Event())


class CUDAGraph(_Inert):
    capture_begin = capture_end = replay = reset = pool = register_generator_state = _always(None)


def replace(standin: StandIn, state: StandInState) -> None:
    """Asking what kind of GPU it is counts as touching it. Asking whether there is one, as fixtures do, doesn't."""
    stream, target = Stream(), state.gpus[-1].target
    queries: dict[str, Callable[[Gpu], object]] = {
        "get_device_capability": lambda gpu: gpu.target.compute_capability,
        "get_device_name": lambda gpu: gpu.name,
        "get_device_properties": _properties,
        "get_arch_list": lambda gpu: [str(gpu.target).rstrip("af")],
        "is_bf16_supported": lambda gpu: gpu.target.major >= 8,
        "mem_get_info": lambda gpu: (gpu.memory, gpu.memory),
    }
    answers: dict[str, object] = {
        **dict.fromkeys(_DO_NOTHING),
        **dict.fromkeys(_ARE_ZERO, 0),
        **dict.fromkeys(("initial_seed", "_exchange_device", "_maybe_exchange_device"), 0),
        "memory_stats": defaultdict(int),
        "memory_summary": "",
        "is_available": True,
        "device_count": 1,
        "is_current_stream_capturing": False,
        "current_stream": stream,
        "default_stream": stream,
        "stream": nullcontext(),
        "graph_pool_handle": (0, 0),
    }
    for name, query in queries.items():
        standin.wrap(torch.cuda, name)(lambda *_args, _query=query, **_kwargs: _query(state.touch()))
    answers |= {"current_accelerator": torch.device("cuda"), "current_device_index": 0, "set_device_index": None}
    for module in filter(None, (torch.cuda, getattr(torch, "accelerator", None))):
        for name in answers.keys() & vars(module).keys():
            standin.wrap(module, name)(_always(answers[name]))
    for owner, name in (
        (Event, "elapsed_time"),
        *((torch.cuda, name) for name in vars(torch.cuda) if name in _MEASURES),
    ):
        standin.wrap(owner, name)(state.tally.reading)
    for name in ("range_push", "range_pop", "mark"):
        standin.wrap(torch.cuda.nvtx, name)(_always(0))
    for name in ("_cuda_getCurrentRawStream", "_cuda_getDevice"):  # JITs call these, which a CPU build lacks.
        if hasattr(torch._C, name):
            standin.wrap(torch._C, name)(_always(0))
        else:
            standin.patch(torch._C, name, _always(0))
    standin.wrap(torch._C, "_set_sdp_use_math")(_always(None))  # It stands in for the attention backends of a GPU.
    classes = {"Event": Event, "Stream": Stream, "ExternalStream": Stream, "CUDAGraph": CUDAGraph}
    for name, kind in {**classes, **dict.fromkeys(("device", "device_of", "_DeviceGuard", "graph"), _Inert)}.items():
        standin.patch(torch.cuda, name, kind)
    standin.wrap(torch, "get_device_module")(lambda original, device=None: original(device or DEVICE))
    generators.replace(standin)
    if torch.version.cuda is None:
        standin.patch(torch.version, "cuda", "{}.{}".format(*max(first_release(target) or (13, 0), (12, 8))))


class Properties(SimpleNamespace):
    pass


def _properties(gpu: Gpu) -> Properties:
    return Properties(
        name=gpu.name,
        gcnArchName=gpu.name,
        major=gpu.target.major,
        minor=gpu.target.minor,
        total_memory=gpu.memory,
        multi_processor_count=gpu.multiprocessors,
        shared_memory_per_block=48 * 1024,
        shared_memory_per_block_optin=gpu.shared_memory,
        shared_memory_per_multiprocessor=gpu.shared_memory + 1024,
        max_threads_per_block=1024,
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=65536,
        warp_size=32,
        L2_cache_size=50 * MIB,
        clock_rate=1_980_000,
        memory_clock_rate=2_619_000,
        memory_bus_width=5120,
        uuid=uuid.UUID(int=0),
        pci_bus_id=0,
        pci_device_id=0,
        pci_domain_id=0,
        is_integrated=0,
        is_multi_gpu_board=0,
    )
