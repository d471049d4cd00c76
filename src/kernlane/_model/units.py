"""Memory sizes. GiB is binary and GB decimal."""

import re
from fractions import Fraction

from kernlane._model.errors import UsageError

MIB = 2**20
GIB = 2**30

_UNITS = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_UNITS |= {"kib": 2**10, "mib": MIB, "gib": GIB, "tib": 2**40}


def parse_bytes(text: object, place: str) -> int:
    """Bytes in a size such as ``31GiB``. `place` says where the user wrote it."""
    match = re.fullmatch(r"\s*([0-9]+(?:\.[0-9]+)?)\s*([A-Za-z]*)\s*", str(text))
    if match and (unit := _UNITS.get(match[2].lower())):
        return int(Fraction(match[1]) * unit)
    number = match[1] if match else "31"
    prefix = match[2][0].upper() if match and match[2][:1].upper() in {"K", "M", "T"} else "G"
    raise UsageError(
        f"{place}: {text!r} is not a size. Write '{number}{prefix}iB' (binary) or '{number}{prefix}B' (decimal)."
    )


def format_bytes(size: int) -> str:
    scale, unit = (GIB, "GiB") if size >= GIB else (MIB, "MiB")
    return f"{round(size / scale, 2):g} {unit}"
