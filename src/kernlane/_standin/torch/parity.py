"""Where torch would treat the stand-in's tensors as the CPU tensors that they are, and a test could tell."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import checkpoint

from kernlane._standin.standin import StandIn
from kernlane._standin.state import StandInState
from kernlane._standin.torch.marks import (
    Mark,
    is_on_device,
    mark_of,
    mark_of_storage,
    mark_storage,
    marked,
    pinned,
    tensors_in,
)

_AUTOCAST_TO_FLOAT = {"sum", "prod", "cumsum", "cumprod", "pow", "__pow__", "__rpow__", "rsqrt", "reciprocal", "norm"}
_AUTOCAST_TO_FLOAT |= {"exp", "expm1", "log", "log2", "log10", "log1p", "acos", "asin", "cosh", "sinh", "tan", "erfinv"}
_AUTOCAST_TO_FLOAT |= {"softmax", "log_softmax", "softmin", "softplus", "logsumexp", "layer_norm", "group_norm"}
_AUTOCAST_TO_FLOAT |= {"normalize", "cosine_similarity", "dist", "cross_entropy", "nll_loss", "kl_div", "l1_loss"}
"""What CUDA's autocast runs in float32, and the CPU's may not."""


def attach(standin: StandIn, state: StandInState) -> None:
    def also_for_the_cpu(original: Callable[..., None], *args: Any) -> None:
        """It is the CPU's autocast that acts on these tensors, and CUDA's that libraries ask about."""
        original(*args)
        if len(args) == 2 and args[0] == "cuda":
            original("cpu", args[1])

    def location_of(storage: object) -> str | None:
        return "cuda:0" if (mark := mark_of_storage(storage)) and mark.on_device else None

    def restore(storage: object, location: str) -> object:
        return mark_storage(storage, Mark(True, state.tally.test_number)) if location.startswith("cuda") else None

    standin.wrap(torch, "set_autocast_enabled")(also_for_the_cpu)
    standin.wrap(torch, "set_autocast_dtype")(also_for_the_cpu)
    standin.wrap(torch.library, "opcheck")(_check_an_operator)
    _keep_the_device_through_dlpack(standin)
    standin.wrap(torch.Tensor, "record_stream")(lambda *_args: None)
    standin.patch(
        torch.serialization, "_package_registry", [(0, location_of, restore), *torch.serialization._package_registry]
    )
    # Saved tensors are described from inside an operator, where the stand-in does not answer for their device.
    checks = {
        **checkpoint._allowed_determinism_checks_to_fns,
        "default": lambda x: {"shape": x.shape, "dtype": x.dtype},
    }
    standin.patch(checkpoint, "_allowed_determinism_checks_to_fns", checks)


def _keep_the_device_through_dlpack(standin: StandIn) -> None:
    def from_dlpack(original: Callable[..., Any], source: object, /, *args: Any, **kwargs: Any) -> Any:
        """Nothing tells where a capsule has come from, so a kernel may have it."""
        tensor = original(source, *args, **kwargs)
        return marked(tensor, mark_of(source)) if torch.is_tensor(source) else pinned(tensor)

    for owner in (torch, torch.utils.dlpack):
        standin.wrap(owner, "from_dlpack")(from_dlpack)


def _check_an_operator(opcheck: Callable[..., Any], op: Any, args: Any, kwargs: Any = None, **options: Any) -> Any:
    """Tracing its backward pass would abort for want of a device, so that pass is run instead."""
    wanted = options.pop("test_utils", ("test_schema", "test_autograd_registration", "test_faketensor", "test_aot"))
    wanted = [wanted] if isinstance(wanted, str) else wanted
    results = opcheck(op, args, kwargs, test_utils=[each for each in wanted if "_aot" not in each], **options)
    outputs = [each for each in tensors_in([op(*args, **kwargs or {})]) if each.requires_grad]
    if outputs and any("_aot" in each for each in wanted):
        inputs = [each for each in tensors_in([*args, *(kwargs or {}).values()]) if each.requires_grad]
        torch.autograd.grad(outputs, inputs, list(map(torch.ones_like, outputs)), allow_unused=True)
    return results


def as_autocast_would(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
    if getattr(func, "__name__", "") not in _AUTOCAST_TO_FLOAT or not torch.is_autocast_enabled("cuda"):
        return args
    if kwargs.get("dtype") or any(isinstance(each, torch.dtype) for each in args):
        return args
    return [
        each.float() if is_on_device(each) and each.dtype in (torch.half, torch.bfloat16) else each for each in args
    ]
