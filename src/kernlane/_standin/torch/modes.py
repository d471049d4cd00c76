"""Makes CPU tensors pass for CUDA ones. A mark on a tensor's storage says that it is on the stand-in.

`_Placement` sees Python calls, and translates devices. `_Operations` sees what they come down to, autograd's work
included, and hands the mark on from inputs to outputs.
"""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from kernlane._standin.standin import StandIn
from kernlane._standin.state import StandInState
from kernlane._standin.tally import Fact, Tally
from kernlane._standin.torch.cuda import DEVICE
from kernlane._standin.torch.marks import (
    Mark,
    is_on_device,
    is_pinned,
    is_sparse,
    mark_of,
    marked,
    pinned,
    tensors_in,
)
from kernlane._standin.torch.overrides import override_of
from kernlane._standin.torch.parity import as_autocast_would
from kernlane._standin.torch.reading import READS, read
from kernlane._standin.torch.shortcuts import Operation

__tracebackhide__ = True

_CPU = torch.device("cpu")
_Tensor: Any = torch.Tensor
_ANSWERS = {
    _Tensor.device.__get__: DEVICE,
    _Tensor.is_cuda.__get__: True,
    _Tensor.is_cpu.__get__: False,
    _Tensor.get_device: 0,
}


class _Thread(threading.local):
    placing = False
    """Whether the call under way puts a tensor on the device."""
    following = False
    """Whether it has one from there. What torch then makes from nothing, like a missing gradient, goes there too."""


_thread = _Thread()


@contextmanager
def _in_a_call(*, placing: bool = False, following: bool = False) -> Iterator[None]:
    before, _thread.placing, _thread.following = (_thread.placing, _thread.following), placing, following
    try:
        yield
    finally:
        _thread.placing, _thread.following = before


def enter(standin: StandIn, state: StandInState) -> None:
    """Modes belong to a thread, and torch turns ours off in a backward pass, so both have to enter them again."""
    state.patches.enter_context(_both_modes(state))

    @standin.wrap(threading.Thread, "start")
    def start(original: Callable[..., None], thread: threading.Thread) -> None:
        vars(thread)["run"] = _both_modes(state)(thread.run)
        original(thread)

    @standin.wrap(torch.autograd, "_engine_run_backward")
    def backward(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with _Placement(state):
            return original(*args, **kwargs)


@contextmanager
def _both_modes(state: StandInState) -> Iterator[None]:
    with _Placement(state), _Operations(state):
        yield


@contextmanager
def without_the_modes() -> Iterator[None]:
    """The user's own function modes, such as a default device, stay."""
    stack = [torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())][::-1]
    try:
        for mode in (each for each in stack if not isinstance(each, _Placement)):
            torch._C._push_on_torch_function_stack(mode)
        with _disable_current_modes():
            yield
    finally:
        for _ in range(torch._C._len_torch_function_stack()):
            torch._C._pop_torch_function_stack()
        for mode in stack:
            torch._C._push_on_torch_function_stack(mode)


class _Placement(TorchFunctionMode):
    def __init__(self, state: StandInState) -> None:
        self._state = state

    def __torch_function__(self, func: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if not self._state.gpus or func in (torch.device, torch._C._nn._parse_to):
            return func(*args, **kwargs)
        if func in _ANSWERS and is_on_device(args[0]):
            self._state.touch()
            return _ANSWERS[func]
        if func in READS:
            return read(self._state, func, args, kwargs)
        if func is torch.tensor and any(map(mark_of, tensors_in(args))):
            self._state.tally.read()
        if func is _Tensor.pin_memory:
            return pinned(args[0].clone())
        if func is _Tensor.is_pinned:
            return is_pinned(args[0])
        if func is _Tensor.__deepcopy__:
            return marked(func(*args, **kwargs), mark_of(args[0]))
        if kwargs.pop("pin_memory", None):
            return pinned(self.__torch_function__(func, _types, args, kwargs))
        func, args, kwargs = _as_a_plain_call(func, args, kwargs)
        if (wanted := _wants_the_device(func, args, kwargs)) is not None:
            return self._place(func, args, kwargs, wanted)
        with _in_a_call(following=any(map(is_on_device, tensors_in(args[:2])))):
            return func(*as_autocast_would(func, args, kwargs), **kwargs)

    def _place(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], wanted: bool) -> Any:
        if wanted:
            self._state.touch()
        with _in_a_call(placing=wanted):
            result = func(*args, **kwargs | {"device": _CPU})
            if args and result is args[0] and is_on_device(result) != wanted:
                result = result.clone()
        mark = replace(mark_of(result) or Mark(wanted, 0), on_device=wanted, test_number=self._state.tally.test_number)
        if func is _Tensor.to and result.grad_fn and is_on_device(args[0]) != wanted:
            back = replace(mark, on_device=not wanted)
            result.grad_fn.register_hook(
                lambda grads, _: tuple(each if each is None else marked(each.clone(), back) for each in grads)
            )
        return marked(result, mark) if wanted or is_on_device(result) else result


def _as_a_plain_call(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Sequence[Any], Any]:
    """Each way to move a tensor becomes ``to``, with its device as a keyword."""
    if func in (_Tensor.cuda, _Tensor.cpu):
        return _Tensor.to, args[:1], {"device": DEVICE if func is _Tensor.cuda else _CPU}
    if func not in (_Tensor.to, _Tensor.type_as) or len(args) < 2 or isinstance(args[1], torch.dtype):
        return func, args, kwargs
    self, place, *rest = args
    if isinstance(place, torch.Tensor):
        rest, place = [place.dtype, *rest], DEVICE if is_on_device(place) else place.device
    return (
        _Tensor.to,
        [self],
        {"device": place, **dict(zip(("dtype", "non_blocking", "copy"), rest, strict=False)), **kwargs},
    )


def _wants_the_device(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool | None:
    """``None`` where the result stays with the inputs, or goes to some third kind of device."""
    device = kwargs.get("device")
    if device is None and func in _device._device_constructors():
        device = _device.CURRENT_DEVICE
    elif device is None and func in (_Tensor.new_tensor, _Tensor.new) and is_on_device(args[0]):
        return True
    if not isinstance(device, str | int | torch.device):
        return None
    return True if isinstance(device, int) else {"cuda": True, "cpu": False}.get(torch.device(device).type)


class _Operations(TorchDispatchMode):
    def __init__(self, state: StandInState) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._state = state

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or else torch imports Dynamo, which takes seconds.

    def __torch_dispatch__(self, func: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs, tally = kwargs or {}, self._state.tally
        inputs = list(tensors_in([*args, *kwargs.values()]))
        marks = {*filter(None, map(mark_of, inputs))}
        on_device = _thread.placing or (_thread.following and not inputs) or any(mark.on_device for mark in marks)
        if not self._state.gpus or not (on_device or marks or tally[Fact.LAUNCHED]):
            return func(*args, **kwargs)
        if _is_composite(func) and not override_of(func):
            with self, torch._C.DisableTorchFunction():
                return func._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if any(tally.launched_in(mark.test_number) for mark in marks):  # At import, or kept in the suite's cache.
            tally.add(Fact.LAUNCHED)
        if on_device or tally[Fact.LAUNCHED]:
            self._state.touch()
        result = self._run(func, args, kwargs, inputs, on_device)
        if (func.is_view and not is_sparse(args[0])) or not (on_device or marks):
            return result
        is_a_kernels = any(mark.is_from_a_kernel for mark in marks)
        if func._schema.is_mutable:
            for written in tensors_in(args[:1]) if marks else ():
                own = mark_of(written) or Mark(False, tally.test_number)
                marked(written, replace(own, is_from_a_kernel=is_a_kernels))
            return result
        is_odd = any(mark.has_a_made_up_shape for mark in marks) or _is_sized_by_made_up_values(func, inputs, tally)
        return marked(result, Mark(on_device, tally.test_number, is_odd, is_a_kernels))

    def _run(self, func: Any, args: Sequence[Any], kwargs: Any, inputs: Sequence[Any], on_device: bool) -> Any:
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None:
            return func(*args, **kwargs)  # Nothing is computed, and sizes may be symbols.
        # A call that names a device has had it translated, and an override would make its result on the CPU.
        if (override := override_of(func)) and "device" not in kwargs and any(map(is_on_device, inputs)):
            with _both_modes(self._state), torch._C._EnableTorchFunction():
                return override(*args, **kwargs)
        if func.namespace == "aten":
            with torch._C.DisableTorchFunction():
                return Operation(func, args, kwargs, inputs, self._state.tally).run()
        return self._run_a_custom_operator(func, args, kwargs) if on_device else func(*args, **kwargs)

    def _run_a_custom_operator(self, func: Any, args: Sequence[Any], kwargs: Any) -> Any:
        """Its CUDA implementation is what launches kernels, and it must see the stand-in too."""
        keys = torch._C.DispatchKey
        key = keys.CUDA if func.has_kernel_for_dispatch_key(keys.CUDA) else keys.CPU
        with _both_modes(self._state), torch._C._EnableTorchFunction():
            return func.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)


@functools.cache
def _is_composite(func: Any) -> bool:
    """Autograd takes these apart before a mode sees them, but not under ``inference_mode`` or in a custom operator.

    Some, such as ``to`` and ``reshape``, are declared as views though they may copy.
    """
    if func.namespace != "aten" or not torch._C._dispatch_has_kernel(name := func.name()):
        return False
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    return has("CompositeImplicitAutograd") and not has("CPU")


def _is_sized_by_made_up_values(func: Any, inputs: Sequence[torch.Tensor], tally: Tally) -> bool:
    if torch.Tag.dynamic_output_shape not in func.tags:
        return False
    is_a_selection = func is torch.ops.aten.index.Tensor
    deciding = [each for each in inputs[1:] if each.dtype is torch.bool] if is_a_selection else inputs
    is_any_suspect = tally[Fact.ZEROED] or tally[Fact.UNTRACKED]
    return any(mark.is_from_a_kernel or is_any_suspect for mark in filter(None, map(mark_of, deciding)))
