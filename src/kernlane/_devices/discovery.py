"""From ``--devices`` to the devices that it names."""

import re
from collections.abc import Mapping
from dataclasses import replace

from kernlane._config.settings import DEVICE_KINDS, PoolSettings
from kernlane._devices import nvml
from kernlane._devices.device import Device, Pin
from kernlane._devices.leasing import enclosing_devices
from kernlane._devices.ledger import Ledger
from kernlane._model.errors import MissingError, UsageError
from kernlane._model.units import parse_size
from kernlane._os import host
from kernlane._util.text import suggest

_MOST_DEVICES = 1024


def find_devices(spec: str, pools: Mapping[str, PoolSettings], ledger: Ledger, env: Mapping[str, str]) -> Pin:
    """Inside a lease, its devices stand in for all of their kind."""
    kind, colon, detail = spec.strip().partition(":")
    kind = kind if kind in pools else kind.lower()
    if kind not in (*DEVICE_KINDS, *pools) or (colon and kind in ("auto", "none")):
        raise UsageError(f"--devices: {spec!r} is not a choice of devices. {suggest(kind, [*DEVICE_KINDS, *pools])}")
    if kind == "none":
        return ()
    of_gpus = kind in pools and pools[kind].env == Device.variable
    leased = enclosing_devices(None if kind == "auto" else "cuda" if of_gpus else kind, ledger, env)
    if kind == "auto":
        return leased or _gpus_or_cpu(env)
    if kind == "cpu":
        return _budgeted_cpus(spec, detail, leased) if colon else leased or _cpus(1, host.memory_size())
    ids = _parse_ids(spec, detail) if colon else None
    devices = leased or (nvml.visible_gpus(env) if kind == "cuda" else _pool(kind, pools[kind], env))
    # Inside a lease, GPUs are numbered afresh, as CUDA numbers them there.
    known = {str(index) if leased and kind == "cuda" else device.id: device for index, device in enumerate(devices)}
    if missing := [name for name in ids or () if name not in known]:
        raise MissingError(f"--devices {spec}: there is no device {missing[-1]} here, only {', '.join(known)}.")
    return tuple(known[name] for name in ids) if ids else devices


def _gpus_or_cpu(env: Mapping[str, str]) -> Pin:
    try:
        return nvml.visible_gpus(env)
    except nvml.NoGpuError:
        return _cpus(1, host.memory_size())


def _cpus(count: int, memory: int) -> Pin:
    return tuple(Device("cpu", str(index), f"cpu-{index}", "CPU", memory) for index in range(count))


def _budgeted_cpus(spec: str, detail: str, leased: Pin) -> Pin:
    match = re.fullmatch(r"\s*([0-9]{1,4})\s*[xX](.+)", detail)
    if not match or not 0 < int(match[1]) <= _MOST_DEVICES:
        raise UsageError(
            f"--devices: {spec!r} needs a count from 1 to {_MOST_DEVICES} and a size, such as 'cpu:2x10GiB'."
        )
    count, memory = int(match[1]), parse_size(match[2], f"--devices {spec}")
    return tuple(replace(device, memory=min(device.memory, memory)) for device in leased[:count]) or _cpus(
        count, memory
    )


def _pool(name: str, pool: PoolSettings, env: Mapping[str, str]) -> Pin:
    """The key names the variable and not the pool, so that projects agree on it whatever they call the pool."""
    shown = [entry.strip() for entry in env[pool.env].split(",")] if pool.env in env else pool.ids
    if not (ids := [entry for entry in dict.fromkeys(shown) if entry in pool.ids]):
        raise MissingError(f"{pool.env}={env[pool.env]!r} hides every device of the pool {name!r}. Unset it.")
    if pool.env == Device.variable:
        return _limited_gpus(name, pool, ids, env)
    return tuple(
        Device(name, entry, f"{pool.env}={entry}", name, pool.memory, pool.context, pool.env, entry, pool.one_process)
        for entry in ids
    )


def _limited_gpus(name: str, pool: PoolSettings, ids: list[str], env: Mapping[str, str]) -> Pin:
    """A pool of NVIDIA GPUs is those GPUs, with their checks and their place in the ledger, under the pool's limits."""
    if len(gpus := nvml.visible_gpus({**env, pool.env: ",".join(ids)})) != len(ids):
        raise MissingError(f"the pool {name!r} has the GPUs {', '.join(ids)}, but CUDA finds only {len(gpus)} of them.")
    return tuple(
        replace(
            gpu,
            id=entry,
            memory=min(gpu.memory, pool.memory),
            context=max(gpu.context, pool.context),
            one_process=gpu.one_process or pool.one_process,
        )
        for entry, gpu in zip(ids, gpus, strict=True)
    )


def _parse_ids(spec: str, detail: str) -> list[str]:
    ids: list[str] = []
    for part in map(str.strip, detail.split(",")):
        match = re.fullmatch(r"([0-9]{1,3})(?:-([0-9]{1,3}))?", part)
        if not (span := range(int(match[1]), int(match[2] or match[1]) + 1) if match else None):
            raise UsageError(f"--devices {spec}: {part!r} is not an index or a rising range. Write 'cuda:0,2-4'.")
        ids += map(str, span)
    return list(dict.fromkeys(ids))
