"""Reports every import, including one that finds its module in ``sys.modules`` and so raises no audit event.

A wrapper around ``__import__`` would be on the stack while the module runs. It would show in tracebacks, and a
warning's ``stacklevel`` would point at it. So each observer here returns before the import begins.
"""

import builtins
import functools
import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from opcode import EXTENDED_ARG, opname
from types import FrameType
from typing import Any

from kernlane._util.dynamo import call_uncompiled

Listener = Callable[[FrameType, str, Sequence[str]], None]
"""Takes the importing frame, the module's absolute name, and the names that are imported from the module."""

_KNOWN_BYTECODE = sys.version_info < (3, 16)
_LAZINESS_BITS = 2 if sys.version_info >= (3, 15) else 0
"""The low bits of ``IMPORT_NAME``'s argument, below the index of the name."""


def watch_imports(hear: Listener) -> None:
    """For the rest of the process."""
    _watch_statements(hear)
    _watch_importlib(hear)


def _watch_statements(hear: Listener) -> None:
    original = builtins.__import__

    def hear_statement(frame: FrameType | None) -> bool:
        if frame and (statement := _statement(frame)):
            hear(frame, *statement)
            return True
        return False

    class Import:
        @property
        def __call__(self) -> Callable[..., Any]:
            """Python gets this property, and then calls the result. The arguments are read from the bytecode."""
            if call_uncompiled(hear_statement, sys._getframe().f_back):
                return original
            return importlib.__import__  # For a call by name, or from C. `_watch_importlib` sees its arguments.

        def __reduce__(self) -> str:
            return "__import__"  # Pickled by name, as the original is.

    builtins.__import__ = functools.update_wrapper(Import(), original)


def _watch_importlib(hear: Listener) -> None:
    """Each import through importlib has its arguments checked first, however early ``import_module`` was bound."""
    bootstrap = sys.modules["_frozen_importlib"]
    check = bootstrap._sanity_check

    def hear_and_check(name: str, package: str | None, level: int) -> None:
        if isinstance(name, str) and (caller := sys._getframe(1).f_back):
            members = caller.f_locals["fromlist"] if caller.f_code is importlib.__import__.__code__ else ()
            members = members if isinstance(members, list | tuple) else ()
            call_uncompiled(hear, caller, _absolute(name, package, level), members)
        check(name, package, level)

    vars(bootstrap)["_sanity_check"] = hear_and_check


def _statement(frame: FrameType) -> tuple[str, Sequence[str]] | None:
    """The import statement that `frame` is executing: it loads the level, loads the members, and names the module."""
    code = frame.f_code
    instructions = _backwards(code.co_code, frame.f_lasti)
    operation, name = next(instructions, ("", 0))
    if operation != "IMPORT_NAME" or not _KNOWN_BYTECODE:
        return None
    constants: list[Any] = []
    for operation, argument in (next(instructions), next(instructions)):
        if operation == "LOAD_CONST":
            constants.append(code.co_consts[argument])
        elif operation == "LOAD_SMALL_INT":
            constants.append(argument)
        elif operation == "LOAD_COMMON_CONSTANT":  # The only one that an import statement loads is None.
            constants.append(None)
        else:
            return None
    members, level = constants
    package = frame.f_globals.get("__package__")
    module = code.co_names[name >> _LAZINESS_BITS]
    return None if level and not package else (_absolute(module, package, level), members or ())


def _backwards(bytecode: bytes, offset: int) -> Iterator[tuple[str, int]]:
    """Each instruction and its argument, from `offset` back. ``dis`` would decode the whole module for each import."""
    while offset >= 0:
        operation, argument, shift = bytecode[offset], bytecode[offset + 1], 8
        while (offset := offset - 2) >= 0 and bytecode[offset] == EXTENDED_ARG:
            argument |= bytecode[offset + 1] << shift
            shift += 8
        yield opname[operation], argument


def _absolute(name: str, package: object, level: int) -> str:
    return f"{str(package).rsplit('.', level - 1)[0]}.{name}".rstrip(".") if level > 0 else name
