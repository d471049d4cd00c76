"""Fills frozen dataclasses from TOML tables, with one error that lists every problem, its line and its fix."""

import dataclasses
import re
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NewType, TypeVar

from kernlane._config.paths import tidy_path
from kernlane._model.errors import UsageError
from kernlane._model.units import parse_bytes
from kernlane._util.text import suggest

Bytes = NewType("Bytes", int)
Ids = NewType("Ids", tuple[str, ...])
Variable = NewType("Variable", str)
Function = NewType("Function", str)
PathName = NewType("PathName", str)
Functions = NewType("Functions", tuple[str, ...])
Paths = NewType("Paths", tuple[str, ...])
Phrases = NewType("Phrases", tuple[str, ...])
Share = NewType("Share", float)
Count = NewType("Count", int)

_T = TypeVar("_T")


def read_table(kind: type[_T], table: object, name: str, path: Path, text: str) -> _T:
    """`name` is the table's dotted name in the file at `path`, whose content is `text`."""
    reader = _Reader(path, text)
    filled: _T = reader.value(kind, table, name)
    if reader.problems:
        raise UsageError("\n".join(reader.problems))
    return filled


def _matching(pattern: str) -> Callable[[object], bool]:
    return lambda value: isinstance(value, str) and bool(re.fullmatch(pattern, value))


def _list_of(accepts: Callable[[object], bool], shortest: int = 0) -> Callable[[object], bool]:
    return lambda value: isinstance(value, list) and len(value) >= shortest and all(map(accepts, value))


def _table_of(key: Callable[[object], bool], entry: Callable[[object], bool]) -> Callable[[object], bool]:
    return lambda value: isinstance(value, dict) and all(map(key, value)) and all(map(entry, value.values()))


def _number(accepts: Callable[[float], bool]) -> Callable[[object], bool]:
    return lambda value: isinstance(value, int | float) and not isinstance(value, bool) and accepts(value)


_is_text = _matching(r"(?s)\s*\S.*")
_is_string = _matching(r"[^\0]*")
_is_variable = _matching(r"[A-Za-z_]\w*")
_is_function = _matching(r"\w+(\.\w+)*:\w+(\.\w+)*")
_STRINGS = ('a list of strings, such as ["a", "b"]', _list_of(_is_string))
_KINDS: dict[object, tuple[str, Callable[[object], bool]]] = {
    str: ("a string in quotes", _is_string),
    bool: ("true or false, without quotes", lambda value: isinstance(value, bool)),
    int: ("a whole number from 1 up, without quotes", lambda value: type(value) is int and value > 0),
    Count: ("a whole number from 0 up, without quotes", lambda value: type(value) is int and value >= 0),
    float: ("a number from 0 up, without quotes", _number(lambda number: number >= 0)),
    Share: ("a number above 0 and at most 1, such as 0.5", _number(lambda number: 0 < number <= 1)),
    PathName: ("a path in quotes", _is_string),
    PathName | None: ("a path in quotes", _is_string),
    Paths: _STRINGS,
    Phrases: ("some text in quotes, or a list of them", lambda value: _is_text(value) or _list_of(_is_text)(value)),
    tuple[str, ...]: _STRINGS,
    tuple[str, ...] | None: _STRINGS,
    Ids: (
        "a list of one or more ids, such as [0, 1]",
        _list_of(lambda value: type(value) is int or _matching(r"[\w:.-]+")(value), 1),
    ),
    Variable: ('the name of a variable, such as "HIP_VISIBLE_DEVICES"', _is_variable),
    Function | None: ('a function, such as "package.module:name"', _is_function),
    Functions: ('a list of functions, such as ["package.module:name"]', _list_of(_is_function)),
    Mapping[str, Function]: (
        'a table of modules and functions, such as {myjit = "myjit.adapter:attach"}',
        _table_of(_matching(r"\w+(\.\w+)*"), _is_function),
    ),
    Mapping[Variable, str]: (
        'a table of variables and strings, such as {NAME = "1"}',
        _table_of(_is_variable, _is_string),
    ),
    Mapping[str, str | bool | int]: (
        'a table of strings, booleans and integers, such as {A = "b"}',
        _table_of(_is_string, lambda value: isinstance(value, int) or _is_string(value)),
    ),
}


class _Reader:
    def __init__(self, path: Path, text: str) -> None:
        self._path = path
        self._text = text
        self.problems: list[str] = []

    def value(self, kind: Any, value: Any, name: str) -> Any:
        """What is returned after a problem is of no use, but lets the reading go on."""
        if kind is Bytes:
            return self._size(value, name)
        if typing.get_origin(kind) is Literal:
            return self._choice(typing.get_args(kind), value, name)
        if kind in _KINDS:
            expected, accepts = _KINDS[kind]
            if not accepts(value):
                self._complain(name, f"is {value!r}, but must be {expected}.")
                return None
            return self._converted(kind, value, name)
        if not isinstance(value, dict):
            self._complain(name, f"is {value!r}, but must be a table. Write its keys under [{name}].")
            return None
        if dataclasses.is_dataclass(kind):
            return self._fields(kind, value, name)
        return {key: self.value(typing.get_args(kind)[1], entry, f"{name}.{key}") for key, entry in value.items()}

    def _converted(self, kind: Any, value: Any, name: str) -> Any:
        try:
            if kind in (PathName, PathName | None):
                return tidy_path(value)
            if kind is Paths:
                return tuple(map(tidy_path, value))
        except ValueError as error:
            self._complain(name, f"is not a path: {error}")
        if kind is Phrases and isinstance(value, str):
            return (value,)
        return tuple(map(str, value)) if isinstance(value, list) else value

    def _fields(self, kind: Any, table: dict[str, object], name: str) -> Any:
        types = typing.get_type_hints(kind)
        values = {}
        for key, value in table.items():
            if key in types:
                values[key] = self.value(types[key], value, f"{name}.{key}")
            else:
                self._complain(f"{name}.{key}", f"is not a setting. {suggest(key, types)}")
        for field in dataclasses.fields(kind):
            if field.name not in table and field.default is field.default_factory:
                self._complain(name, f"lacks the key {field.name!r}. Add it.")
        return None if self.problems else kind(**values)

    def _choice(self, choices: tuple[str, ...], value: object, name: str) -> object:
        if value not in choices:
            self._complain(name, f"is {value!r}, which is not a choice. {suggest(str(value), choices)}")
        return value

    def _size(self, value: object, name: str) -> int | None:
        try:
            return parse_bytes(value, f"{self._path}{self._line_of(name)}: {name}")
        except UsageError as error:
            self.problems.append(str(error))
            return None

    def _complain(self, name: str, problem: str) -> None:
        self.problems.append(f"{self._path}{self._line_of(name)}: {name} {problem}")

    def _line_of(self, name: str) -> str:
        """``:LINE`` of a key, or nothing where it is written in an unusual form. The parser keeps no positions."""
        table = ""
        for number, line in enumerate(self._text.splitlines(), 1):
            if header := re.match(r"\s*\[([\w.-]+)\]", line):
                table = header[1]
            key = re.match(r"\s*([\w.-]+)\s*=", line)
            if name == (f"{table}.{key[1]}" if key else table):
                return f":{number}"
        return ""
