"""Makes an Invoke task whose parameters are the flags of a request."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from inspect import Parameter, Signature
from typing import Any

from invoke.context import Context
from invoke.tasks import Task

from kernlane._cli.parser import PYTESTS_FLAGS, TAKE_AN_EXPRESSION
from kernlane._model.flags import Flag, flags_of
from kernlane._model.request import BenchRequest, RunRequest

_Body = Callable[[Mapping[str, Any]], None]

_LISTS = ("paths", "dirs")
"""Invoke collects each repeat of these. It hands every other value on as one string, for Kernlane's parser to check."""


def request_task(
    kind: type[RunRequest | BenchRequest], without: Sequence[str] = ()
) -> Callable[[_Body], "Task[Callable[..., None]]"]:
    """The decorated function gets the value of every parameter, by name."""
    flags = {flag.name: flag for flag in flags_of(kind)}
    names = [field.name for field in fields(kind) if field.name not in ("pytest_args", *without)]
    context = Parameter("_context", Parameter.POSITIONAL_OR_KEYWORD, annotation=Context)
    of_pytest = PYTESTS_FLAGS if kind is RunRequest else {}
    parameters = [*(_parameter(name, flags.get(name)) for name in names), *map(_of_pytest, of_pytest)]
    signature = Signature([context, *parameters], return_annotation=None)

    def decorate(body: _Body) -> "Task[Callable[..., None]]":
        def call(*args: object, **keywords: object) -> None:
            given = signature.bind(*args, **keywords)
            given.apply_defaults()
            body({each.name: given.arguments[each.name] for each in parameters})

        call.__name__, call.__doc__, call.__module__ = body.__name__, body.__doc__, body.__module__
        vars(call)["__signature__"] = signature
        lists = [name for name in names if name in _LISTS]
        optional = [name for name, flag in flags.items() if flag.value and flag.value.when_bare]
        return Task(
            call,
            iterable=lists,
            optional=optional,
            auto_shortflags=False,
            help={name: flags[name].help for name in flags}
            | {spelling.lstrip("-"): meaning for spelling, meaning in of_pytest.items()},
        )

    return decorate


def _of_pytest(spelling: str) -> Parameter:
    default = None if spelling in TAKE_AN_EXPRESSION else False
    return Parameter(spelling.lstrip("-"), Parameter.POSITIONAL_OR_KEYWORD, default=default)


def _parameter(name: str, flag: Flag | None) -> Parameter:
    bare = Parameter(name, Parameter.POSITIONAL_OR_KEYWORD)
    if not flag or name in _LISTS:
        return bare.replace(annotation=list[str])
    if flag.is_required:
        return bare.replace(annotation=str)
    if flag.value:
        return bare.replace(annotation=str | None, default=None)
    return bare.replace(annotation=bool, default=False)
