"""``typing.assert_never``, which Python 3.10 lacks."""

from typing import NoReturn


def assert_never(value: NoReturn) -> NoReturn:
    """For the last case of a ``match``: mypy objects unless the cases before it have covered the whole union."""
    raise AssertionError(f"{value!r} is not handled")
