"""The project and its settings, from ``[tool.kernlane]`` in ``pyproject.toml``."""

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from kernlane._config import state_folder
from kernlane._config.toml import (
    Bytes,
    Count,
    Function,
    Functions,
    Ids,
    PathName,
    Paths,
    Phrases,
    Share,
    Variable,
    read_table,
)
from kernlane._model.errors import MissingError, UsageError
from kernlane._model.request import Collect
from kernlane._model.units import MIB
from kernlane._os.files import write_atomically

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

DEVICE_KINDS = ("auto", "none", "cuda", "cpu")

_LARGEST = MIB
_ROOT_MARKERS = ("pyproject.toml", "setup.py", "noxfile.py", ".git")


@dataclass(frozen=True)
class EnvironmentSettings:
    project: bool = False
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


@dataclass(frozen=True)
class BuildSettings:
    backend: Literal["auto", "cmake", "pip", "command", "none"] = "auto"
    command: tuple[str, ...] = ()
    ctest: bool = False
    source: PathName = PathName(".")
    required_paths: Paths = Paths(())
    defines: Mapping[str, str | bool | int] = field(default_factory=dict)
    type: str = "Release"


@dataclass(frozen=True)
class CoverageSettings:
    sources: Paths = Paths(())
    omit: Paths = Paths(())
    jit_caches: tuple[str, ...] = ()
    keep_jit_caches: bool = False
    probes: bool = True
    adapters: Mapping[str, Function] = field(default_factory=dict)


@dataclass(frozen=True)
class CompileSettings:
    adapters: Mapping[str, Function] = field(default_factory=dict)
    strict_autotune: bool = False
    value_checks: Functions = Functions(())
    test_code: Paths = Paths(())
    unreached: tuple[str, ...] = ()
    cache_size: Bytes = Bytes(1024 * MIB)


@dataclass(frozen=True)
class AutotuneSettings:
    max_runs: int = 64
    exempt: Paths = Paths(())
    adapters: Mapping[str, Function] = field(default_factory=dict)


@dataclass(frozen=True)
class SanitizeSettings:
    accept: Phrases = Phrases(())


@dataclass(frozen=True)
class SizeSettings:
    scale: Share = Share(0.5)
    slow_seconds: float = 0.0
    tuning_timeout: int = 10


@dataclass(frozen=True)
class ScriptSettings:
    paths: Paths = Paths(())
    ignore: Paths = Paths(())
    success: Phrases = Phrases(())


@dataclass(frozen=True)
class DeclaredDevices:
    ids: Ids
    memory: Bytes
    env: Variable
    context: Bytes = Bytes(0)
    one_process: bool = False


@dataclass(frozen=True)
class CapabilitySettings:
    env: Mapping[Variable, str] = field(default_factory=dict)
    hook: Function | None = None


@dataclass(frozen=True)
class Settings:
    """Each field is a key of ``[tool.kernlane]``. The reference in the docs says what each means."""

    examples: PathName = PathName("examples")
    manifest: PathName | None = None
    preload: tuple[str, ...] | None = None
    requirements: tuple[str, ...] = ()
    check_launches: bool = True
    collect: Collect = "auto"
    rechecks: Count = Count(3)
    environment: EnvironmentSettings = EnvironmentSettings()
    build: BuildSettings = BuildSettings()
    coverage: CoverageSettings = CoverageSettings()
    compile: CompileSettings = CompileSettings()
    autotune: AutotuneSettings = AutotuneSettings()
    sanitize: SanitizeSettings = SanitizeSettings()
    sizes: SizeSettings = SizeSettings()
    scripts: ScriptSettings = ScriptSettings()
    devices: Mapping[str, DeclaredDevices] = field(default_factory=dict)
    capabilities: Mapping[str, CapabilitySettings] = field(default_factory=dict)


@dataclass(frozen=True)
class Project:
    root: Path
    settings: Settings = Settings()
    pyproject: Mapping[str, Any] = field(default_factory=dict)
    state_elsewhere: Path | None = None

    @property
    def state(self) -> Path:
        """Where builds, history and reports live."""
        return self.state_elsewhere or self.root / state_folder.NAME

    @property
    def uses_scikit_build(self) -> bool:
        return str(self.pyproject.get("build-system", {}).get("build-backend", "")).startswith("scikit_build_core")

    def create_state(self, out: Path | None = None) -> None:
        """`out` is the folder for the reports, which is checked too if it is a part of the state."""
        self.state.mkdir(parents=True, exist_ok=True)
        inside = [each for each in (*reversed(out.parents), out) if self.state in each.parents] if out else []
        for folder in filter(Path.is_dir, (self.state, *inside)):
            if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
                raise MissingError(
                    f"{folder} can't be written, as happens after a run by another user. "
                    f"Change its owner, or set {state_folder.VARIABLE} to a folder of your own."
                )
        if not (ignore := self.state / ".gitignore").exists():
            write_atomically(ignore, "*\n")


def load_project(start: Path) -> Project:
    """The project that `start` is in: the nearest folder that looks like a root, or else `start` itself."""
    start = start.resolve()
    project = project_at(next(filter(_is_root, (start, *start.parents)), start))
    return replace(project, state_elsewhere=state_folder.state_elsewhere(project.root, os.environ))


def project_at(root: Path) -> Project:
    path = root / "pyproject.toml"
    if not path.exists():
        return Project(root)
    try:
        if path.stat().st_size > _LARGEST:
            raise UsageError(f"{path} is over {_LARGEST // MIB} MiB, the most that Kernlane reads of settings.")
        text = path.read_text(encoding="utf-8-sig")
        pyproject = tomllib.loads(text)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UsageError(f"{path}:{line}: byte {error.start} is not UTF-8. Save the file as UTF-8.") from error
    except RecursionError as error:
        raise UsageError(f"{path} nests its values hundreds deep, which can't be read. Flatten them.") from error
    except (tomllib.TOMLDecodeError, OSError) as error:
        hint = ". Write paths with / or in single quotes." if re.search("escape|hex", str(error)) else ""
        raise UsageError(f"{path} can't be read as TOML: {error}{hint}") from error
    tools = pyproject.get("tool")
    table = tools.get("kernlane", {}) if isinstance(tools, dict) else {}
    settings = read_table(Settings, table, "tool.kernlane", path, text)
    for name in settings.devices.keys() & DEVICE_KINDS:
        raise UsageError(f"{path}: tool.kernlane.devices.{name} has the name of a built-in choice. Rename the pool.")
    return Project(root, settings, pyproject)


def _is_root(folder: Path) -> bool:
    cmake = folder / "CMakeLists.txt"
    top_of_a_build = cmake.is_file() and b"cmake_minimum_required" in cmake.read_bytes().lower()
    return top_of_a_build or any((folder / name).exists() for name in _ROOT_MARKERS)
