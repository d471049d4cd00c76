"""Finds the examples that nothing runs, and the tests that the manifest or plain pytest would lose."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from kernlane._config.paths import locate
from kernlane._config.settings import Project
from kernlane._selection.examples import Examples, files_in, has_test_beside, is_test, matching, may_be_an_example

_IMPORTS = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*\)|.*)", re.MULTILINE)
_SCRIPT_NAMES = re.compile(r"[\w./-]+\.(?:py|sh)\b")


def unaccounted(project: Project, examples: Examples) -> Iterator[str]:
    """Of the files in the examples folder."""
    root, settings = project.root, project.settings
    inside = [pattern for pattern in settings.scripts.ignore if not pattern.startswith("/")]
    known = {*examples.scripts, *examples.tested, *examples.tested.values()}.union(*matching(root, inside).values())
    files = list(files_in(locate(root, settings.examples)))
    tests = [file for file in files if is_test(file) and file not in known]
    orphans = {file for file in files if may_be_an_example(file) and file not in known and not has_test_beside(file)}
    runners = (file for file in files if file.suffix in (".py", ".sh") and file not in orphans)
    used = _used_by(runners, orphans) if orphans else set()
    fix = "Add it to the manifest" if settings.manifest else "Give it a test, add it to tool.kernlane.scripts.paths"
    for file in sorted(orphans - used):
        yield f"{file.relative_to(root)}: nothing runs this example. {fix}, or to tool.kernlane.scripts.ignore."
    for file in tests if settings.manifest else ():
        yield f"{file.relative_to(root)}: no entry of the manifest names this test. Add one, or correct its name."


def same_named_tests(project: Project) -> Iterator[str]:
    """Files in packages go by their package's name too, so only a clash of the whole name counts."""
    by_module: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for test in filter(is_test, files_in(project.root)):
        top = next(folder for folder in test.parents if not (folder / "__init__.py").exists())
        by_module[test.relative_to(top).parts].append(str(test.relative_to(project.root)))
    for tests in by_module.values():
        if len(tests) > 1:
            yield f"{' and '.join(tests)} have the same name. Kernlane runs them all, but plain pytest can't."


def _used_by(runners: Iterable[Path], candidates: set[Path]) -> set[Path]:
    """The helpers: those of `candidates` that something which runs imports, or calls from a shell script."""
    used: set[Path] = set()
    queue = list(runners)
    for file in queue:
        found = candidates.intersection(_mentioned_in(file)) - used
        used |= found
        queue += found
    return used


def _mentioned_in(file: Path) -> Iterator[Path]:
    text = file.read_text(encoding="utf-8", errors="replace")
    if file.suffix == ".sh":
        yield from ((file.parent / name).resolve() for name in _SCRIPT_NAMES.findall(text))
    for package, names in _IMPORTS.findall(text) if file.suffix == ".py" else ():
        for module in (package, *(f"{package}.{name}" for name in re.findall(r"[\w.]+", names))):
            relative = f"{module.strip('.').replace('.', '/')}.py"
            yield from (folder / relative for folder in file.parents[:3])
