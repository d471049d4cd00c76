"""Answers questions about the GPU without starting CUDA in the process that asks, so that it can still be forked."""

import functools
import os
import pickle
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from os import getpid  # Bound now, since a conftest may patch os.
from types import ModuleType
from typing import Any

from kernlane._devices.backends import VENDORS
from kernlane._jits.answers import Answer, answer_of
from kernlane._jits.description import Jit, Query
from kernlane._jits.helper import Helper
from kernlane._jits.libraries import JITS
from kernlane._os.log import log
from kernlane._util.post_import import follow, when_imported

__tracebackhide__ = True

_Function = Callable[..., Any]


@dataclass(frozen=True)
class _Question:
    query: Query
    arguments: bytes
    """The positional and the keyword arguments, pickled."""
    text: str = field(compare=False)


class Queries:
    """Wraps the functions through which libraries ask about the GPU.

    The process that calls `install` sends each call to the query helper, a fork that starts CUDA in its place. In any
    other process, and after `close`, a wrapper calls the original. Wrappers stay for good, as libraries keep them.
    """

    def __init__(self) -> None:
        self._owner: int | None = None
        self._originals: dict[Query, _Function] = {}
        self._succeeded: dict[_Question, bool] = {}
        self._cache: dict[tuple[_Question, object], Answer] = {}
        """By the question, and the devices that were visible."""
        self._helper: Helper | None = None
        self._known_to_helper: set[Query] = set()
        self._lock = threading.RLock()

    @property
    def pid(self) -> int | None:
        """The query helper's process id, while there is a helper."""
        return self._helper.pid if self._helper else None

    @property
    def asked(self) -> list[str]:
        """The distinct questions that went to the helper, in order."""
        return list(dict.fromkeys(question.text for question in list(self._succeeded)))

    def install(self) -> None:
        self._owner = getpid()
        os.register_at_fork(after_in_child=self._disown_helper)
        for jit in JITS:
            for query in jit.queries:
                when_imported(query.module, functools.partial(self._wrap, jit, query))

    def repeat(self) -> None:
        """In a fork, ask the recorded questions for real, since code relies on their side effects.

        For example, Triton's device properties need the cuInit that ``torch.cuda.is_available()`` has made.
        """
        for question, succeeded in list(self._succeeded.items()):
            if succeeded and question.query.repeated:
                try:
                    self._call_original(question)
                except Exception as error:
                    log.info("repeating %s raised %r", question.text, error)

    def close(self) -> None:
        """End the helper and wait for it. From now on, this process asks the GPU itself."""
        if self._owner == getpid():
            with self._lock:
                self._owner = None
                self._end_helper()

    # Wrapping

    def _wrap(self, jit: Jit, query: Query, module: ModuleType) -> None:
        path, _, name = query.path.rpartition(".")
        if (owner := follow(module, path)) is None:
            return
        if not query.set_by_init:
            self._replace(jit, query, owner, name)
            return
        initialise = owner.__init__

        @functools.wraps(initialise)
        def initialise_and_wrap(instance: object, *args: Any, **kwargs: Any) -> None:
            initialise(instance, *args, **kwargs)
            self._replace(jit, query, instance, name)

        owner.__init__ = initialise_and_wrap

    def _replace(self, jit: Jit, query: Query, owner: object, name: str) -> None:
        if (original := getattr(owner, name, None)) is None:
            return  # This release or build of the library has no such function.

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if self._owner == getpid() and (answer := self._forward(query, args, kwargs)):
                return answer.unpack()
            return original(*args, **kwargs)

        vars(wrapper).update({key: getattr(original, key) for key in dir(original) if key.startswith("cache_")})
        self._originals[query] = original
        setattr(owner, name, wrapper)
        home = sys.modules.get(wrapper.__module__)
        if getattr(home, name, None) is original:  # pickle looks a function up in the module that defines it.
            setattr(home, name, wrapper)
        if jit.after_wrapping:
            jit.after_wrapping(original, wrapper)

    # In the process that installed the wrappers

    def _forward(self, query: Query, args: tuple[object, ...], kwargs: dict[str, object]) -> Answer | None:
        """The helper's answer, or ``None`` if this process has to ask the GPU itself."""
        if any(vendor.why_unforkable() for vendor in VENDORS):
            return None  # A helper could not use the GPU now, and would not know the current device.
        words = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
        text = f"{query.name}({', '.join(words)})"
        try:
            question = _Question(query, pickle.dumps((args, kwargs)), text)
        except Exception as error:
            log.info("%s can't go to the query helper: %r", text, error)
            return None
        key = (question, tuple(os.environ.get(vendor.variable) for vendor in VENDORS if vendor.variable))
        with self._lock:
            if self._owner is None:
                return None
            answer = self._cache.get(key) or self._ask(question)
            self._succeeded[question] = not answer.raised
            if query.cached and not answer.raised:
                self._cache[key] = answer
        return answer

    def _ask(self, question: _Question) -> Answer:
        if question.query not in self._known_to_helper:
            self._end_helper()
        if not self._helper:
            self._known_to_helper = set(self._originals)
            self._helper = Helper(self.repeat, self._answer)
            log.info("query helper %d started", self._helper.pid)
        try:
            answer: Answer = self._helper.ask((question, dict(os.environ)), about=question.text)
        except BaseException:
            self._end_helper()  # A late answer would be taken for the next question's.
            raise
        return answer

    def _end_helper(self) -> None:
        helper, self._helper = self._helper, None
        if helper:
            helper.close()

    # In forks

    def _disown_helper(self) -> None:
        helper, self._helper = self._helper, None
        if helper:
            helper.disown()

    def _answer(self, request: tuple[_Question, dict[str, str]]) -> Answer:
        question, environment = request
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)  # A conftest may choose its devices after it has counted them.
        return answer_of(functools.partial(self._call_original, question))

    def _call_original(self, question: _Question) -> object:
        args, kwargs = pickle.loads(question.arguments)
        return self._originals[question.query](*args, **kwargs)
