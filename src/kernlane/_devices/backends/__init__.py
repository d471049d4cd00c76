"""What differs between kinds of device. No code outside this folder asks which kind a device is.

To add a vendor, subclass `Backend` in a new file, list it in `VENDORS`, and reserve its kind in ``DEVICE_KINDS``.
Importing this package loads no vendor's library.
"""

from kernlane._devices.backends.backend import Backend, Driver
from kernlane._devices.backends.cpu import CpuBackend
from kernlane._devices.backends.cuda import CudaBackend
from kernlane._devices.backends.declared import DeclaredBackend
from kernlane._devices.device import Device

VENDORS: tuple[Backend, ...] = (CudaBackend(),)
"""In the order in which ``--devices auto`` tries them."""
CPU = CpuBackend()

_BY_KIND = {backend.kind: backend for backend in (*VENDORS, CPU)}
_POOL = DeclaredBackend(VENDORS)


def backend_named(kind: str) -> Backend:
    """Any name that is not built in is a declared pool's."""
    return _BY_KIND.get(kind, _POOL)


def backend_of(device: Device) -> Backend:
    return backend_named(device.kind)


def loaded_driver() -> Driver | None:
    """The driver that this process has already loaded, whichever devices it was given."""
    return next((driver for vendor in VENDORS if (driver := vendor.driver(only_if_loaded=True))), None)
