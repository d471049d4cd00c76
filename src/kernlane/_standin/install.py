"""Puts the stand-in in place, for a whole process or for a block, and attaches each library's adapter to it."""

import base64
import functools
import importlib.metadata
import os
import pickle
import pkgutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from kernlane._config.settings import load_project
from kernlane._jits.libraries import JITS
from kernlane._model.targets import parse_target
from kernlane._standin.gpu import Gpu
from kernlane._standin.standin import StandIn
from kernlane._standin.state import StandInState
from kernlane._standin.tally import Tally, describe
from kernlane._standin.torch import attach as attach_torch
from kernlane._standin.values import guards
from kernlane._standin.values.code_of_tests import CodeOfTests
from kernlane._standin.values.comparisons import never_call
from kernlane._util.post_import import follow, when_imported

VARIABLE = "KERNLANE_STANDIN"
"""Carries the stand-in to the Python processes that a test starts."""

_BUILT_IN = {jit.module: jit.adapter for jit in JITS if jit.adapter}
_FLEX = "torch.nn.attention.flex_attention"
_NOT_JITS = ("torch", _FLEX, "numpy.testing")


@dataclass(frozen=True)
class _Inheritance:
    gpu: Gpu
    adapters: Mapping[str, str]
    tally: str | None
    owner: int
    precompiling: bool
    judged: bool
    code_of_tests: CodeOfTests | None
    value_checks: Sequence[str]


class Installation:
    """There is one in a process: `INSTALLATION`."""

    def __init__(self) -> None:
        self.state = StandInState()
        self.declared: Mapping[str, str] | None = None
        """The adapters in the project's settings."""
        self.value_checks: Sequence[str] = ()
        """The project's own comparisons, as ``module:function``."""
        self.scoped = False
        """Whether `target_scope` has been used, so that libraries may have remembered its GPU."""
        self.escaped: BaseException | None = None
        """The last exception that left a `target_scope`."""
        self.unhooked: dict[str, str] = {}
        """Why adapters could not be attached, by module."""
        self.attached: dict[str, StandIn] = {}
        self._live: set[str] = set()
        self._watching = False

    @functools.cached_property
    def adapters(self) -> dict[str, str]:
        """The function that attaches each JIT, by the module whose import calls for it."""
        installed = {entry.name: entry.value for entry in importlib.metadata.entry_points(group="kernlane.jits")}
        declared = load_project(Path.cwd()).settings.compile.adapters if self.declared is None else self.declared
        return {**_BUILT_IN, **installed, **declared}

    @property
    def _modules(self) -> list[str]:
        """Those whose import calls for a change."""
        return list(
            dict.fromkeys((*_NOT_JITS, *self.adapters, *(each.partition(":")[0] for each in self.value_checks)))
        )

    def enter(self, gpu: Gpu) -> None:
        self.state.gpus.append(gpu)
        self._publish()
        if not self._watching:
            self._watching = True
            for name in self._modules:
                when_imported(name, functools.partial(self._attach, name))
        self.attach_imported()

    def leave(self) -> None:
        if len(self.state.gpus) == 1:
            self.state.patches.close()
            self._live.clear()
        self.state.gpus.pop()
        self._publish()

    def adopt(self, file: str) -> None:
        """In a forked worker: own the tally, and have the processes that tests start report to `file`."""
        self.state.tally.adopt(file)
        self._publish()

    def attach_imported(self) -> None:
        """Some loaders can't be watched."""
        for name in self._modules if self.state.gpus else ():
            if module := sys.modules.get(name):
                self._attach(name, module)

    def problems(self) -> dict[str, str]:
        """What keeps each imported library from compiling for the current target."""
        toolchains = {name: problem for name, jit in self.attached.items() if (problem := jit._problem())}
        return toolchains | self.unhooked

    def inherit(self, described: str) -> None:
        inherited: _Inheritance = pickle.loads(base64.b64decode(described))
        self.declared, self.value_checks = inherited.adapters, inherited.value_checks
        self.state = StandInState(
            tally=Tally(inherited.tally, inherited.owner), precompiling=inherited.precompiling, judged=inherited.judged
        )
        if inherited.code_of_tests:
            guards.install(self.state, inherited.code_of_tests)
        self.enter(inherited.gpu)

    def _attach(self, name: str, module: ModuleType) -> None:
        if not self.state.gpus or name in self._live:
            return
        self._live.add(name)
        standin = StandIn(name, self.state)
        try:
            if name == "torch":
                attach_torch(standin, self.state)
            elif name == _FLEX:
                pkgutil.resolve_name("kernlane._standin.torch.tracing:replace_flex_attention")(standin)
            elif name == "numpy.testing":
                for check in ("assert_allclose", "assert_array_equal", "assert_array_almost_equal"):
                    standin.value_check(module, check)
            if name in self.adapters:
                pkgutil.resolve_name(self.adapters[name])(standin)
                self.attached[name] = standin
                self.state.jits.add(name)
        except Exception as error:
            release = f"{name} {getattr(module, '__version__', '')}".rstrip()
            self.unhooked[name] = (
                f"the adapter for {release} can't hook it. Use a release that the adapter knows, or mend the adapter."
                f"\n{describe(error)}"
            )
        for path in (each.partition(":")[2] for each in self.value_checks if each.startswith(f"{name}:")):
            owner, _, function = path.rpartition(".")
            if callable(follow(module, path)):
                standin.wrap(follow(module, owner), function)(functools.partial(never_call, self.state, function))
            else:
                self.unhooked[f"{name}:{path}"] = f"tool.kernlane.compile.value_checks: {name} has no function {path}"

    def _publish(self) -> None:
        state = self.state
        if not state.gpus:
            os.environ.pop(VARIABLE, None)
            return
        tally = state.tally
        described = _Inheritance(
            state.gpus[-1],
            self.adapters,
            tally.file,
            tally.owner,
            state.precompiling,
            state.judged,
            state.code_of_tests,
            self.value_checks,
        )
        os.environ[VARIABLE] = base64.b64encode(pickle.dumps(described)).decode()


INSTALLATION = Installation()


@contextmanager
def target_scope(target: str) -> Iterator[None]:
    """Inside the block, the GPU is a stand-in for `target`: kernels are compiled for it, and none is run.

    Scopes nest, and what was there before, a real GPU or none, comes back.
    """
    __tracebackhide__ = True
    gpu = Gpu.typical(parse_target(target))
    INSTALLATION.scoped = True
    INSTALLATION.state.tally.host_memory = 0
    INSTALLATION.enter(gpu)
    try:
        yield
    except BaseException as error:
        INSTALLATION.escaped = error
        raise
    finally:
        INSTALLATION.leave()
