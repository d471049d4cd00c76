"""Reads the JSON that Kernlane stores into typed values.

The text goes through Python's own ``json``, since msgspec's parser refuses two things that tests produce: the lone
surrogates that undecodable bytes turn into, and NaN.
"""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeVar

import msgspec

_T = TypeVar("_T")


class Damaged(Exception):
    """The data is not what Kernlane writes. The message says where it differs."""


class OtherVersion(Exception):
    """The file is in a format that this release does not know."""


def read_stored(path: Path, version: int, earlier: Collection[int] = ()) -> dict[str, Any]:
    """The file's JSON object. An OSError is the caller's to explain."""
    try:
        data = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise Damaged(f"it is not JSON: {error}") from error
    if not isinstance(data, dict) or "version" not in data:
        raise Damaged("it states no version")
    if data["version"] not in (version, *earlier):
        raise OtherVersion(f"{path} has format version {data['version']!r}, not {version}")
    return data


def convert(data: object, kind: type[_T]) -> _T:
    """Fields that a later release added are passed over, and those that an earlier one lacked get their defaults."""
    try:
        return msgspec.convert(data, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Damaged(str(error)) from error
