"""``torch.compile`` on the stand-in: functions run eagerly, and those with ``fullgraph`` are first traced by Dynamo.

The trace takes all but the host's inputs for CUDA tensors, and ends before any code runs. Inductor would compile for
the CPU, which takes long and proves nothing.
"""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType
from typing import Any

import torch
from torch.utils._pytree import tree_map

from kernlane._os.log import log_once
from kernlane._standin.standin import StandIn
from kernlane._standin.state import StandInState
from kernlane._standin.tally import Fact, describe
from kernlane._standin.torch.cuda import DEVICE, Properties
from kernlane._standin.torch.marks import is_on_device
from kernlane._standin.torch.modes import without_the_modes
from kernlane._util.patches import Patches

__tracebackhide__ = True

_Function = Callable[..., Any]
_NO_DYNAMO = "TORCHDYNAMO_DISABLE"
_OURS = f"{Path(__file__).parents[2]}/"
_NO_BACKEND = {"backend": "eager", "mode": None, "options": None}
_FLEX = "torch.nn.attention.flex_attention"


class _HasTraced(BaseException):
    pass


def replace_compile(standin: StandIn, state: StandInState) -> None:
    if _NO_DYNAMO not in os.environ:
        os.environ[_NO_DYNAMO] = "1"
        state.patches.callback(os.environ.pop, _NO_DYNAMO, None)
    elif os.getpid() == state.tally.owner:  # The user's own choice.
        return

    @standin.wrap(torch, "compile")
    def compile_(original: _Function, model: Any = None, **options: Any) -> Any:
        if model is None:
            return functools.partial(compile_, original, **options)
        if callable(options.get("backend")):  # The test may count what its backend was given.
            standin.guessed()
        if not options.get("fullgraph") or options.get("disable"):
            return original(model, **options)
        return _traced_first(model, _Tracer(state, model, functools.partial(original, model, **options | _NO_BACKEND)))


def _traced_first(model: Any, trace: _Function) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            trace(args, kwargs)
        return model(*args, **kwargs)

    if not isinstance(model, torch.nn.Module):
        return functools.update_wrapper(call, model, updated=())
    members = {"__call__": staticmethod(call), "_orig_mod": property(lambda _twin: model)}
    twin: Any = object.__new__(type(type(model).__name__, (type(model),), members))
    object.__setattr__(twin, "__dict__", vars(model))
    return twin


class _Tracer:
    def __init__(self, state: StandInState, model: object, compile_for_real: Callable[[], _Function]) -> None:
        self._state, self._model, self._compile = state, model, compile_for_real
        self._seen: set[str] = set()

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        kinds = [getattr(self._model, "training", None), torch.is_grad_enabled(), tree_map(_kind_of, (args, kwargs))]
        if not self._state.gpus or (signature := repr([self._state.gpus[-1], kinds])) in self._seen:
            return
        try:
            with _tracing():
                self._compile()(*args, **kwargs)
        except _HasTraced:
            pass
        except Exception as error:
            if not _is_of_the_standin(error):
                self._state.tally.add(Fact.FAULT, describe(error))
                raise
            log_once(f"Dynamo can't trace through the stand-in, so a function runs untraced: {describe(error)}")
        self._seen.add(signature)


@contextmanager
def _tracing() -> Iterator[None]:
    """Dynamo is only told that its tensors are on a GPU, since autograd aborts on a device that torch lacks."""
    from torch._dynamo import convert_frame, utils
    from torch._dynamo.output_graph import SubgraphTracer
    from torch._dynamo.variables.tensor import TensorVariable
    from torch._subclasses.fake_tensor import FakeTensorMode

    utils.common_constant_types.add(Properties)

    def stop(code: CodeType, new_code: CodeType) -> None:
        raise _HasTraced

    with Patches() as patches:

        @patches.wrap(FakeTensorMode, "from_tensor")
        def take_an_input(original: _Function, mode: object, tensor: torch.Tensor, **options: Any) -> Any:
            fake = original(mode, tensor, **options)
            fake.is_of_the_host = type(tensor) is not type(fake) and not is_on_device(tensor)
            return fake

        @patches.wrap(TensorVariable, "specialize")
        def describe_a_tensor(original: _Function, fake: torch.Tensor) -> Any:
            return original(fake) | ({} if getattr(fake, "is_of_the_host", False) else {"device": DEVICE})

        @patches.wrap(SubgraphTracer, "create_proxy")
        def keep_on_the_cpu(
            original: _Function, tracer: object, kind: str, target: Any, *args: Any, **kwargs: Any
        ) -> Any:
            if kind == "call_method" and target in ("cuda", "pin_memory"):
                return original(tracer, kind, "cpu", args[0][:1], {})
            return original(tracer, kind, target, *tree_map(_on_the_cpu, args), **tree_map(_on_the_cpu, kwargs))

        patches.callback(os.environ.update, {_NO_DYNAMO: os.environ.pop(_NO_DYNAMO, "1")})
        patches.callback(convert_frame.register_bytecode_hook(stop).remove)
        patches.callback(convert_frame.FRAME_COMPILE_COUNTER.clear)  # These traces are no recompilations.
        patches.enter_context(without_the_modes())
        yield


def _kind_of(argument: Any) -> object:
    """What another trace could come out differently for."""
    if torch.is_tensor(argument):
        return argument.shape, argument.dtype, argument.requires_grad
    return argument if isinstance(argument, int | str) else type(argument)


def _on_the_cpu(argument: object) -> object:
    is_cuda = isinstance(argument, str | torch.device) and str(argument).partition(":")[0] == "cuda"
    return (torch.device("cpu") if isinstance(argument, torch.device) else "cpu") if is_cuda else argument


def _is_of_the_standin(error: Exception) -> bool:
    """Whether Dynamo has missed a real device, or was in a function that the stand-in has put in place of torch's."""
    files = [frame.filename for frame in getattr(error, "real_stack", None) or ()]
    return type(error).__name__ == "InternalTorchDynamoError" or any(file.startswith(_OURS) for file in files[-1:])


def replace_flex_attention(standin: StandIn) -> None:
    """Its operator would pass the stand-in by. The plain operators that it stands for have gradients, too."""
    from torch._higher_order_ops.flex_attention import math_attention

    module = sys.modules[_FLEX]
    operator = module.flex_attention_hop

    def attend(*args: Any, **kwargs: Any) -> Any:
        return (operator if torch.compiler.is_dynamo_compiling() else math_attention)(*args, **kwargs)

    standin.patch(module, "flex_attention_hop", attend)
