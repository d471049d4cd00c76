"""Makes the allocator torch's, and supplies what torch's pluggable allocators lack."""

from collections import defaultdict
from typing import Any

from kernlane._sanitize.allocator.library import Library

UNSUPPORTED = r"(?:CUDAPluggableAllocator|pluggable) does not (?:yet )?support (\w+)"
"""How torch refuses the rest, such as sharing a tensor with another process."""
_HOOKS = {
    "set_record_stream_fn": "record_stream",
    "set_reset_fn": "empty_cache",
    "set_begin_allocate_to_pool": "begin_capture",
    "set_end_allocate_to_pool_fn": "end_capture",
    "set_release_pool": "release_graph",
}
_FIELDS = ("current", "peak", "allocated", "freed")
_SAME = {"active": "allocation", "segment": "allocation", "active_bytes": "allocated_bytes"}
_ALWAYS_ZERO = ("inactive_split", "inactive_split_bytes")
_COUNTERS = ("num_alloc_retries", "num_ooms", "num_sync_all_streams", "num_device_alloc", "num_device_free")


def plug_into(torch: Any, library: Library) -> None:
    allocator = torch._C._cuda_customAllocator(library.address_of("allocate"), library.address_of("free"))
    for setter, function in _HOOKS.items():
        getattr(allocator, setter)(library.address_of(function))
    torch._C._cuda_changeCurrentAllocator(allocator)
    _supply_statistics(torch._C, library)
    _keep_cudnn_from_benchmarking(torch)


def _supply_statistics(native: Any, library: Library) -> None:
    def statistics(device: int) -> dict[str, object]:
        def zeros() -> dict[str, int]:
            return dict.fromkeys(_FIELDS, 0)

        own: dict[str, dict[str, int]] = defaultdict(zeros)
        for name, statistic in library.statistics(device).items():
            own[name] = {field: getattr(statistic, field) for field in _FIELDS}
        pools = {
            name: {"all": own[_SAME.get(name, name)], "large_pool": own[_SAME.get(name, name)], "small_pool": zeros()}
            for name in (*own, *_SAME, *_ALWAYS_ZERO)
        }
        oversize = {"oversize_allocations": zeros(), "oversize_segments": zeros(), "max_split_size": -1}
        return {**pools, **oversize, **dict.fromkeys(_COUNTERS, 0)}

    def reset_peaks(device: int) -> None:
        for statistic in library.statistics(device).values():
            statistic.peak = statistic.current

    def reset_sums(device: int) -> None:
        for statistic in library.statistics(device).values():
            statistic.allocated = statistic.freed = 0

    native._cuda_memoryStats = native._accelerator_getDeviceStats = statistics
    native._cuda_resetPeakMemoryStats = native._accelerator_resetPeakStats = reset_peaks
    native._cuda_resetAccumulatedMemoryStats = native._accelerator_resetAccumulatedStats = reset_sums


def _keep_cudnn_from_benchmarking(torch: Any) -> None:
    """It would ask the allocator for its largest block, which torch refuses. cuDNN's heuristics choose instead."""

    def ignore(_wanted: bool) -> None:
        pass

    torch._C._set_cudnn_benchmark = vars(type(torch.backends.cudnn))["benchmark"].setter = ignore
