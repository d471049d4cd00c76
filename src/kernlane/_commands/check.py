"""``kernlane check``: is every example run, and the manifest true? It needs no build and no device."""

from kernlane._config.settings import Project
from kernlane._model.errors import ExitCode, GateError
from kernlane._selection.audit import same_named_tests, unaccounted
from kernlane._selection.examples import find_examples
from kernlane._util.text import plural, say


def check(project: Project) -> int:
    examples = find_examples(project)
    problems = [*examples.errors, *examples.stale, *unaccounted(project, examples)]
    for warning in same_named_tests(project):
        say(f"warning: {warning}")
    for problem in problems:
        say(problem)
    if problems:
        raise GateError(f"check found {plural(len(problems), 'problem')}")
    tested, scripts = plural(len(examples.tested), "example"), plural(len(examples.scripts), "script")
    say(f"every example is accounted for: the manifest has a test for {tested}, and {scripts} will run")
    return ExitCode.OK
