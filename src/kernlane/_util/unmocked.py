"""Copies of standard modules from before any test, for the bookkeeping that is done while a test has mocked them.

They are no modules, so tools that replace a module wherever it is imported, as pyfakefs does, pass them over too.
"""

from importlib import import_module
from io import FileIO
from types import SimpleNamespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import gc
    import json
    import os
    import pickle
    import time
else:
    gc, json, os, pickle, time = (
        SimpleNamespace(**vars(import_module(name))) for name in ("gc", "json", "os", "pickle", "time")
    )

__all__ = ["gc", "json", "os", "pickle", "read", "time", "write"]


def read(path: str) -> bytes:
    with FileIO(path) as file:
        return file.readall()


def write(path: "str | os.PathLike[str]", data: bytes, mode: int) -> None:
    """`mode` is ``O_APPEND`` or ``O_TRUNC``."""
    with FileIO(os.open(path, os.O_WRONLY | os.O_CREAT | mode, 0o600), "w") as file:
        file.write(data)
