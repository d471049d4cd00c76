"""Works a JIT's slow constants out on another core while the suite is imported, so that no worker has to."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Iterable

from kernlane._jits.description import Jit
from kernlane._jits.helper import Helper, HelperDied
from kernlane._os.log import log
from kernlane._util.post_import import namespace_of

_Values = dict[tuple[str, str], object]
"""By the file of a module, and the name of a function in it. The suite may import another copy than the helper did."""


class SlowConstants:
    """A helper imports the libraries, since this process may not until the suite has set its variables."""

    def __init__(self, jits: Iterable[Jit]) -> None:
        self._jits = [jit for jit in jits if jit.slow_constants and importlib.util.find_spec(jit.name)]
        self._values: _Values = {}
        self._helper = Helper(self._work_out, lambda _: self._values) if self._jits else None

    @property
    def pid(self) -> int | None:
        return self._helper.pid if self._helper else None

    def install(self) -> None:
        """Call it once, before forking. The libraries that have been imported by now get their values."""
        if not self._helper:
            return
        imported = [jit for jit in self._jits if jit.name in sys.modules]
        try:
            self._values = self._helper.ask("all", about="for slow constants") if imported else {}
        except HelperDied:
            log.info("the helper that works slow constants out has died, so each worker does that itself")
        finally:
            self._helper.disown()
        for jit in imported:
            for home, name in jit.slow_constants:
                members = getattr(sys.modules.get(home), "__dict__", {})
                if (key := (members.get("__file__", ""), name)) in self._values:
                    _replace(jit.name, name, members[name], self._values[key])

    def _work_out(self) -> None:
        for home, name in (constant for jit in self._jits for constant in jit.slow_constants):
            try:
                module = importlib.import_module(home)
                if function := getattr(module, name, None):
                    self._values[str(module.__file__), name] = function()
            except Exception as error:  # A test that needs it will meet the error again.
                log.info("working %s.%s out raised %r", home, name, error)


def _replace(package: str, name: str, function: object, value: object) -> None:
    """Also in each module of the package that has imported it by name."""
    known = functools.cache(lambda: value)
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] == package and namespace_of(module_name).get(name) is function:
            setattr(module, name, known)
