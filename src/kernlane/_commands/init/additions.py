"""The text that each of a project's files gains. Nothing that is there already is changed."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from kernlane._commands.init.survey import Survey
from kernlane._config.settings import Project
from kernlane._model.errors import UsageError
from kernlane._model.sanitizers import GUARD, TOOLS

WORKFLOWS = ("lanes", "pull-request", "nightly", "comments")
_LANES = {
    "tests": 'size="small", {one}tags=["pr"]',
    "coverage": 'size="small", coverage=True, {one}tags=["pr"]',
    "compile-only": 'size="small", compile_only=["sm_80", "sm_90a"], {one}tags=["pr"]',
    "sanitize": 'size="small", sanitize=["address", "undefined"], {one}tags=["nightly"]',
    "nightly": 'size="full", manual="include", {all}tags=["nightly"]',
}
# The project's own sessions and tasks must go on working where Kernlane is not installed.
_IF_INSTALLED = "try:\n    {statement}\nexcept ModuleNotFoundError:\n    pass  # {without}\nelse:\n"


@dataclass(frozen=True)
class Addition:
    name: str
    text: str
    """What goes at the file's end. It is empty if the file has its part already."""


def additions(project: Project, found: Survey, kernlane: str) -> Iterator[Addition]:
    """`kernlane` is the requirement that installs it."""
    root = project.root
    configured = "kernlane" in project.pyproject.get("tool", {})
    yield Addition("pyproject.toml", "" if configured else _settings(found, kernlane))
    for name, make in (("noxfile.py", _noxfile), ("tasks.py", _tasks)):
        before = _source_of(root / name)
        if not (root / "tasks" / "__init__.py").exists() or name != "tasks.py":  # A module would hide the package.
            yield Addition(name, "" if "kernlane" in before else make(found, before))
    for name in WORKFLOWS:
        path = f".github/workflows/kernlane-{name}.yml"
        yield Addition(path, "" if (root / path).exists() else _workflow(name, found, kernlane))


def _settings(found: Survey, kernlane: str) -> str:
    requirements = [kernlane, *(found.backend.programs if found.backend else ()), *found.undeclared]
    requirements += [word for file in found.requirement_files for word in ("-r", file)]
    tables: dict[str, dict[str, object]] = {
        "": {"requirements": requirements},
        ".environment": {"project": True, "extras": found.extras, "groups": found.groups},
        ".build": {"source": found.cmake_source, "ctest": found.ctest},
    }
    bodies = {
        name: "".join(f"{key} = {_literal(value)}\n" for key, value in keys.items() if value)
        for name, keys in tables.items()
    }
    return "\n".join(f"[tool.kernlane{name}]\n{body}" for name, body in bodies.items() if body)


def _noxfile(found: Survey, before: str) -> str:
    """Beside other sessions, the lanes take names that are free, and don't join what a bare `nox` runs."""
    paths = f"paths={_literal(found.paths)}, " if found.paths else ""
    lines, tuning = [], {mode: f'autotune="{mode}", ' * found.has_a_jit for mode in ("one", "all")}
    for name, options in _LANES.items():
        default = "" if name == "tests" and not before else ", default=False"
        if {"compile-only": found.has_a_jit, "sanitize": found.backend}.get(name, True):
            lines.append(f'lane("{_free(name, before)}", {paths}{options.format_map(tuning)}{default})\n')
    if found.has_kernels:
        lines += _sanitizers_of_a_gpu(found, before, paths + 'size="small", ' + tuning["one"])
    if found.benchmarks:
        folders = _literal(sorted({str(Path(file).parent) for file in found.benchmarks}))
        lines.append(f'bench_lane("{_free("perf", before)}", paths={folders}, base={_literal(found.branch)})\n')
    statement = f"from kernlane.nox import {'bench_lane, ' if found.benchmarks else ''}lane"
    if not before:
        return f'"""The lanes. `nox -l` shows the command of each."""\n\n{statement}\n\n' + "".join(lines)
    guard = _IF_INSTALLED.format(statement=statement, without="The other sessions need no Kernlane.")
    return "\n" + guard + "".join(f"    {line}" for line in lines)


def _sanitizers_of_a_gpu(found: Survey, before: str, options: str) -> Iterator[str]:
    """On a runner with no GPU they would fail, so they get their tags only if the project is known to have one."""
    lanes = {"sanitize-guard" if found.backend else "sanitize": ([GUARD], "pr"), "sanitize-cuda": ([*TOOLS], "nightly")}
    if not found.gpu_runner:
        yield '# For CI, give these the runs_on of a runner with a GPU, and the tags ["pr"] and ["nightly"].\n'
    for name, (sanitizers, tag) in lanes.items():
        in_ci = f'runs_on={_literal(found.gpu_runner)}, tags=["{tag}"], ' * bool(found.gpu_runner)
        yield f'lane("{_free(name, before)}", {options}sanitize={_literal(sanitizers)}, {in_ci}default=False)\n'


def lane_name(name: str, root: Path) -> str:
    """Call it before the noxfile is added to."""
    before = _source_of(root / "noxfile.py")
    return name if "kernlane" in before and f'"kernlane-{name}"' not in before else _free(name, before)


def _free(name: str, noxfile: str) -> str:
    return f"kernlane-{name}" if re.search(rf"def {name}\b|name *= *['\"]{name}['\"]", noxfile) else name


def _tasks(_found: Survey, before: str) -> str:
    if not before:
        return (
            '"""The tasks. `inv -l` lists them."""\n\nfrom kernlane.tasks import namespace\n\n__all__ = ["namespace"]\n'
        )
    guard = _IF_INSTALLED.format(
        statement="from kernlane.tasks import beside", without="The other tasks need no Kernlane."
    )
    return f"\n{guard}    ns = beside(globals())\n"


def _workflow(name: str, found: Survey, kernlane: str) -> str:
    text = files(__package__).joinpath("workflows", f"{name}.yml").read_text("utf-8")
    values = {
        "KERNLANE": kernlane,
        "BRANCH": found.branch,
        "SUBMODULES": "recursive" if found.has_submodules else False,
    }
    return re.sub(r"<<(\w+)>>", lambda match: _literal(values[match[1]]), text)


def _literal(value: object) -> str:
    """For strings and lists of them, JSON is also TOML, YAML and Python."""
    return json.dumps(value, ensure_ascii=False)


def _source_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8") if path.exists() else ""
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} can't be read: {error}. Save it as UTF-8.") from error
