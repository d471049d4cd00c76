"""Every use of a name that Nox does not document. If a release of Nox changes one, the error says so."""

import importlib.metadata
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from kernlane._model.errors import MissingError

if TYPE_CHECKING:
    import nox

_CHECKED_WITH = "2026.10.20"


class CommandLine(NamedTuple):
    """The flags of Nox that decide what becomes of the lanes' environment."""

    no_venv: bool
    no_install: bool
    install_only: bool
    download_python: str = "auto"


class RegisteredSession(NamedTuple):
    name: str
    function: object
    tags: tuple[str, ...]


def command_line(session: "nox.Session") -> CommandLine:
    try:
        given = session._runner.global_config
        download = getattr(given, "download_python", None) or "auto"  # An older Nox downloads nothing.
        return CommandLine(given.force_venv_backend == "none", given.no_install, given.install_only, download)
    except AttributeError as error:
        raise _unsupported(f"read its command line ({error})") from error


def look_for_programs_in(session: "nox.Session", folder: Path) -> None:
    """``session.run`` looks for a program in the session's ``bin_paths``, and not in the session's ``PATH``."""
    session.virtualenv._bin_paths = [str(folder)]
    if session.bin_paths != [str(folder)]:
        raise _unsupported("set where a session looks for programs")


def keep_pythons(function: object) -> None:
    """Have Nox make a session for each Python of `function`, though Nox makes no environment for them.

    In that case Nox sets ``python`` to ``False``, and notes a warning. The function ignores both from now on.
    """

    def set_attribute(self: Any, name: str, value: object) -> None:
        if name == "python" and value is False:
            self.should_warn.clear()
        else:
            object.__setattr__(self, name, value)

    if not hasattr(function, "should_warn"):
        raise _unsupported("give a lane a session for each Python")
    function.__class__ = type("LaneFunction", (type(function),), {"__setattr__": set_attribute})


def python_of(session: "nox.Session", *, must_have_one: bool = False) -> str | None:
    """The Python that the session is named for."""
    if isinstance(session.python, str):
        return session.python
    if must_have_one:
        raise _unsupported("give a lane a session for each Python")
    return None


def find_python(name: str, download: str) -> str | None:
    """The program that Nox would make an environment from."""
    from nox.virtualenv import InterpreterNotFound, VirtualEnv

    can_download = "download_python" in inspect.signature(VirtualEnv).parameters
    options: dict[str, Any] = {"download_python": download} if can_download else {}
    try:
        return VirtualEnv(".", interpreter=name, **options)._resolved_interpreter
    except InterpreterNotFound:
        return None
    except (AttributeError, TypeError) as error:
        raise _unsupported(f"look for a Python ({error})") from error


def missing_python(description: str) -> Exception:
    """Raised in a session, it makes Nox skip that, or fail it under ``--error-on-missing-interpreters``."""
    from nox.virtualenv import InterpreterNotFound

    return InterpreterNotFound(description)


def registered_sessions() -> list[RegisteredSession]:
    """The sessions that have been defined in this process."""
    try:
        from nox import registry

        return [session for name, function in registry.get().items() for session in _tagged(name, function)]
    except (ImportError, AttributeError) as error:
        raise _unsupported(f"list its sessions ({error})") from error


def _tagged(name: str, function: Any) -> Iterator[RegisteredSession]:
    """The function as one session, unless ``nox.param`` gives its cases tags of their own."""
    cases = getattr(function, "parametrize", ())
    if not any(getattr(case, "tags", ()) for case in cases):
        yield RegisteredSession(name, function, tuple(function.tags))
        return
    has_pythons = isinstance(function.python, list | tuple) and function.venv_backend != "none"
    for stem in [f"{name}-{python}" for python in function.python] if has_pythons else [name]:
        for case in cases:
            yield RegisteredSession(f"{stem}({case})", function, (*function.tags, *case.tags))


def _unsupported(action: str) -> MissingError:
    return MissingError(
        f"with Nox {importlib.metadata.version('nox')}, Kernlane can't {action}. "
        f"Upgrade Kernlane, or install nox=={_CHECKED_WITH}."
    )
