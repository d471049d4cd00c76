"""What a test may leave changed in torch. Reading these starts no CUDA, and a release that lacks one does without."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from kernlane._jits.description import Setting
from kernlane._util.post_import import follow

_PRECISION = "torch's float32 precision"
_FUNCTIONS = {
    "torch's default dtype": ("get_default_dtype", "set_default_dtype"),
    "torch's grad mode": ("is_grad_enabled", "set_grad_enabled"),
    "torch's anomaly detection": ("is_anomaly_enabled", "set_anomaly_enabled"),
    "torch's autocast": ("is_autocast_enabled", "set_autocast_enabled"),
    "torch's deterministic algorithms": ("get_deterministic_debug_mode", "set_deterministic_debug_mode"),
    **{
        f"torch's {kind} attention": (f"backends.cuda.{kind}_sdp_enabled", f"backends.cuda.enable_{kind}_sdp")
        for kind in ("flash", "mem_efficient", "math", "cudnn")
    },
}
_FLAGS = (
    *(f"cudnn.{name}" for name in ("enabled", "benchmark", "deterministic")),
    *(f"cuda.matmul.allow_{kind}_reduced_precision_reduction" for kind in ("fp16", "bf16")),
    "cuda.matmul.allow_fp16_accumulation",
    "mkldnn.enabled",
)
# From torch 2.9 on. One that is "none" reads as its parent does, so parents come first.
_PRECISIONS = ("", "cudnn", "cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn", "mkldnn.matmul", "mkldnn.conv")


def torch_settings(torch: ModuleType) -> Iterator[Setting]:
    for setting in _candidates(torch):
        with suppress(AttributeError, AssertionError, TypeError):  # How torch says that it has no such thing.
            setting.get()
            yield setting


def _candidates(torch: Any) -> Iterator[Setting]:
    # get_default_device makes a tensor on that device.
    context = partial(follow, torch, "_GLOBAL_DEVICE_CONTEXT.device_context.device")
    yield Setting("torch's default device", context, follow(torch, "set_default_device"))
    yield Setting(
        "torch's default tensor type",
        follow(torch, "_C._get_default_device"),
        lambda kind: torch.set_default_tensor_type(torch.cuda.FloatTensor if kind == "cuda" else torch.FloatTensor),
    )
    for name, (get, put) in _FUNCTIONS.items():
        yield Setting(name, follow(torch, get), follow(torch, put))
    for path in _FLAGS:
        yield Setting(f"torch.backends.{path}", *_attribute(torch, path))
    yield _older_precision(*(follow(torch, f"{verb}_float32_matmul_precision") for verb in ("get", "set")))
    yield _older_precision(*_attribute(torch, "cudnn.allow_tf32"))
    for path in _PRECISIONS:
        yield Setting(_PRECISION, *_attribute(torch, f"{path}.fp32_precision"), _is_the_same_precision)


def _attribute(torch: ModuleType, path: str) -> tuple[Callable[[], Any], Callable[[Any], None]]:
    parent, _, name = f"backends.{path}".rpartition(".")
    return partial(getattr, holder := follow(torch, parent), name), partial(setattr, holder, name)


def _older_precision(get: Callable[[], object], put: Callable[[Any], object]) -> Setting:
    """torch refuses to read it while it disagrees with the newer settings, which then say all."""

    def get_if_readable() -> object:
        with suppress(RuntimeError):
            return get()
        return None

    return Setting(_PRECISION, get_if_readable, lambda value: value is None or put(value))


def _is_the_same_precision(one: str, other: str) -> bool:
    return one == other or {one, other} == {"none", "ieee"}
