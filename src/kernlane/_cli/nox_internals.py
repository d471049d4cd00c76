"""Every use of a name that Nox does not document. If a release of Nox changes one, the error says so."""

import importlib.metadata
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kernlane._model.errors import MissingError

if TYPE_CHECKING:
    import nox

_CHECKED_WITH = "2026.10.20"


class CommandLine(NamedTuple):
    """The flags of Nox that decide what becomes of the lanes' environment."""

    no_venv: bool
    no_install: bool
    install_only: bool


class RegisteredSession(NamedTuple):
    name: str
    function: object
    tags: tuple[str, ...]


def command_line(session: "nox.Session") -> CommandLine:
    try:
        given = session._runner.global_config
        return CommandLine(given.force_venv_backend == "none", given.no_install, given.install_only)
    except AttributeError as error:
        raise _unsupported(f"read its command line ({error})") from error


def look_for_programs_in(session: "nox.Session", folder: Path) -> None:
    """``session.run`` looks for a program in the session's ``bin_paths``, and not in the session's ``PATH``."""
    session.virtualenv._bin_paths = [str(folder)]
    if session.bin_paths != [str(folder)]:
        raise _unsupported("set where a session looks for programs")


def registered_sessions() -> list[RegisteredSession]:
    """The sessions that have been defined in this process."""
    try:
        from nox import registry

        return [RegisteredSession(name, function, tuple(function.tags)) for name, function in registry.get().items()]
    except (ImportError, AttributeError) as error:
        raise _unsupported(f"list its sessions ({error})") from error


def _unsupported(action: str) -> MissingError:
    return MissingError(
        f"with Nox {importlib.metadata.version('nox')}, Kernlane can't {action}. "
        f"Upgrade Kernlane, or install nox=={_CHECKED_WITH}."
    )
