"""``kernlane init``: gives a project its settings, lanes, tasks and workflows. It only ever adds."""

import shutil
from pathlib import Path

from kernlane._commands.init import source
from kernlane._commands.init.additions import additions, lane_name
from kernlane._commands.init.survey import survey
from kernlane._config.declared import declared_by
from kernlane._config.settings import Project
from kernlane._model.errors import ExitCode, UsageError
from kernlane._os.files import write_atomically
from kernlane._util.text import printable, say


def init(project: Project, origin: str | None, *, dry_run: bool) -> int:
    found = survey(project)
    kernlane = source.from_url(origin) if origin else source.requirement()
    first_lane = lane_name("tests", project.root)
    wanted = list(additions(project, found, kernlane))
    for addition in wanted:
        path = project.root / addition.name
        verbs = ("would add to", "added to") if path.exists() else ("would write", "wrote")
        if addition.text and not dry_run:
            _append(path, addition.text)
        say(f"{verbs[not dry_run]} {addition.name}" if addition.text else f"left {addition.name} as it is")
        if addition.text and dry_run and not addition.name.endswith(".yml"):
            print("".join(f"    {printable(line)}\n" for line in addition.text.strip().splitlines()), end="")
    notes = {
        "no test was found. Give the lanes in noxfile.py their paths": not found.has_tests,
        "CI can't install Kernlane from a path on this machine. Put its git URL in pyproject.toml and "
        "the workflows, or pass that as --source": "file://" in kernlane and any(each.text for each in wanted),
        "setup.py computes some of its requirements. Add those to tool.kernlane.requirements": (
            not declared_by(project).is_complete
        ),
        "tasks is a package, and was left. Add `ns = kernlane.tasks.beside(globals())` to its __init__.py": (
            all(each.name != "tasks.py" for each in wanted)
        ),
    }
    built = f"is built with {found.backend.describe()}" if found.backend else "has nothing that Kernlane builds"
    say(f"the project {built}{', and its CTest tests run too' if found.ctest else ''}")
    for note in (*found.doubts, *filter(notes.get, notes)):
        say(f"note: {note}.")
    if not dry_run:
        say(f"`nox -l` lists the lanes, and `kernlane doctor` checks this machine. Next, run: nox -s {first_lane}")
    return ExitCode.OK


def _append(path: Path, text: str) -> None:
    """In the file's own line endings, after a blank line. A link stays a link, and the mode is kept."""
    try:
        if not path.exists():
            write_atomically(path, text)
            return
        before = (path := path.resolve()).read_bytes()
        gap = "" if not before else "\n" if before.endswith(b"\n") else "\n\n"
        added = (gap + text).replace("\n", "\r\n" if b"\r\n" in before else "\n").encode()
        write_atomically(draft := path.with_name(f".{path.name}.new"), before + added)
        shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as error:
        raise UsageError(f"{path} can't be written: {error.strerror}. Mend that, and run init again.") from error
