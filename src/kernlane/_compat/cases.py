"""Reads and builds a test's parametrized cases, which pytest keeps private."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pytest
from _pytest import python

Call = Any
"""pytest's plan for a case, or for the part of one that a single ``parametrize`` gives."""
_CALL: Any = vars(python).get("CallSpec") or vars(python).get("CallSpec2")
_CALL_FIELDS = ("params", "indices", "_arg2scope", "_idlist", "marks")


def missing_names() -> list[str]:
    """These are attributes of instances, and there is none yet, so the constructors' code is searched."""
    set_by: dict[str, Any] = {"Metafunc._calls": pytest.Metafunc, "Function._fixtureinfo": pytest.Function}
    missing = [name for name, kind in set_by.items() if name.partition(".")[2] not in kind.__init__.__code__.co_names]
    if not dataclasses.is_dataclass(_CALL) or {field.name for field in dataclasses.fields(_CALL)} != {*_CALL_FIELDS}:
        missing.append(f"a CallSpec of just {'/'.join(_CALL_FIELDS)}")
    return missing


def calls_of(metafunc: pytest.Metafunc) -> list[Call]:
    return list(metafunc._calls)


def set_calls(metafunc: pytest.Metafunc, calls: list[Call]) -> None:
    metafunc._calls = calls


def id_parts(call: Call) -> Sequence[str]:
    parts: Sequence[str] = call._idlist
    return parts


def join_calls(calls: Sequence[Call]) -> Call:
    """What pytest would have made of them, had they come from one ``parametrize`` after another."""
    if len(calls) == 1:
        return calls[0]
    return _CALL(
        params={name: value for call in calls for name, value in call.params.items()},
        indices={name: index for call in calls for name, index in call.indices.items()},
        _arg2scope={name: scope for call in calls for name, scope in call._arg2scope.items()},
        _idlist=[part for call in calls for part in call._idlist],
        marks=[mark for call in calls for mark in call.marks],
    )


def parameter_names(argnames: str | Sequence[str]) -> Sequence[str]:
    return [name.strip() for name in argnames.split(",") if name.strip()] if isinstance(argnames, str) else argnames


@contextmanager
def parametrize_replaced(metafunc: pytest.Metafunc, parametrize: object, **methods: object) -> Iterator[None]:
    """A copy, as pytest-lazy-fixtures makes, gets pytest's own method, as `parametrize` would change the original."""
    own, earlier, usual = vars(metafunc), metafunc.parametrize, type(metafunc)
    was_replaced = "parametrize" in own

    def copy(_self: object) -> pytest.Metafunc:
        twin = object.__new__(pytest.Metafunc)
        vars(twin).update(own, _calls=metafunc._calls)
        del vars(twin)["parametrize"]
        return twin

    own["parametrize"] = parametrize
    metafunc.__class__ = type(usual.__name__, (usual,), {"__copy__": copy, **methods})
    try:
        yield
    finally:
        own["parametrize"], metafunc.__class__ = earlier, usual
        if not was_replaced:
            del own["parametrize"]


@contextmanager
def calls_kept_apart(metafunc: pytest.Metafunc) -> Iterator[list[list[Call]]]:
    """Each ``parametrize`` adds a list of calls to what this gives, instead of multiplying the calls so far.

    pytest still checks each list and makes its ids. If a hook reads ``_calls``, it gets the product, which then counts
    as one list. If a plugin puts an object of its own there, as pytest-cases does, no lists are given.
    """
    axes: list[list[Call]] = []
    own, parametrize = vars(metafunc), metafunc.parametrize

    def multiply(_self: object, name: str) -> list[Call]:
        if name != "_calls":
            raise AttributeError(f"'Metafunc' object has no attribute {name!r}")
        metafunc._calls = list(map(join_calls, itertools.product(*axes))) if axes else []
        axes.clear()
        return metafunc._calls

    def set_aside() -> None:
        if type(own.get("_calls")) is list and (calls := own.pop("_calls")):
            axes.append(calls)

    def parametrize_apart(argnames: str | Sequence[str], *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        set_aside()
        # pytest refuses a parameter that comes twice, if it sees both.
        own.setdefault("_calls", [axis[0] for axis in axes if axis[0].params.keys() & parameter_names(argnames)])
        parametrize(argnames, *args, **kwargs)
        set_aside()

    try:
        with parametrize_replaced(metafunc, parametrize_apart, __getattr__=multiply):
            yield axes
    finally:
        set_aside()
        own.setdefault("_calls", [])


def item_for(metafunc: pytest.Metafunc, call: Call) -> pytest.Function:
    """As pytest makes it."""
    definition = metafunc.definition
    assert definition.parent
    return pytest.Function.from_parent(
        definition.parent,
        name=f"{definition.name}[{call.id}]" if call._idlist else definition.name,
        callspec=call,
        fixtureinfo=definition._fixtureinfo,
        keywords={call.id: True},
        originalname=definition.name,
    )
