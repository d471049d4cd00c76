"""Reads what a build recorded of its objects, in the two forms that many build systems share."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from kernlane._os import host

_PRECOMPILED_HEADERS = (".gch", ".pch")


def objects_in_compile_commands(folder: Path) -> dict[Path, Path]:
    """The source of each output in ``compile_commands.json``. A build that compiles nothing has no such file."""
    database = folder / "compile_commands.json"
    entries = json.loads(database.read_bytes()) if database.exists() else []
    return {Path(entry["directory"], _output_of(entry)): Path(entry["directory"], entry["file"]) for entry in entries}


def _output_of(entry: dict[str, str]) -> str:
    words = shlex.split(entry["command"])
    return words[words.index("-o") + 1]


def inputs_in_ninja_log(folder: Path) -> dict[Path, list[Path]]:
    """Each object's source and then its headers, as the compiler told Ninja.

    The log also has entries for precompiled headers and, since CMake 3.27, for what the linker read.
    """
    logged = _logged_inputs(folder)
    objects = {output: inputs for output, inputs in logged.items() if output.suffix == ".o"}
    for output, (_source, *headers) in logged.items():
        if output.suffix in _PRECOMPILED_HEADERS:
            # gcc does not list these headers again for the objects that use them.
            for user in objects.keys() & _made_from(output, folder):
                objects[user] = list(dict.fromkeys([*objects[user], *headers]))
    return objects


def ninja_has_work(folder: Path) -> bool:
    """It asks through a file of another name. Or else Ninja would only say that it must check CMake's globs."""
    if not (folder / "build.ninja").exists() or not (ninja := shutil.which("ninja", path=host.search_path())):
        return True
    if not (alias := folder / "kernlane.ninja").exists():
        alias.write_text("include build.ninja\n")
    asked = subprocess.run([ninja, "-n", "-f", alias.name], cwd=folder, capture_output=True)
    return b"no work to do" not in asked.stdout


def ninja_tool(folder: Path, *arguments: str) -> str:
    """The output of ``ninja -t``. Raises CalledProcessError if it fails."""
    command = [shutil.which("ninja", path=host.search_path()) or "ninja", "-t", *arguments]
    return os.fsdecode(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)


def _logged_inputs(folder: Path) -> dict[Path, list[Path]]:
    inputs = {}
    for entry in ninja_tool(folder, "deps").split("\n\n"):
        heading, *names = entry.strip().splitlines() or [""]
        if names and heading.endswith("(VALID)"):
            output = Path(heading.rpartition(": #deps")[0])
            inputs[output] = [Path(os.path.normpath(folder / name.strip())) for name in names]
    return inputs


def _made_from(file: Path, folder: Path) -> set[Path]:
    outputs = ninja_tool(folder, "query", str(file)).partition("\n  outputs:\n")[2]
    return {Path(line.strip()) for line in outputs.splitlines()}
