"""Has ``ctest`` run and judge one test, from a folder whose test file holds only that test.

So the verdict is CTest's own, no name has to pass for a pattern, and tests that run at once share no log.
"""

import enum
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernlane._build.ctest import TEST_FILE
from kernlane._model.ctest import CTest
from kernlane._os.processes import describe_exit
from kernlane._plugin.selection.scripts import output_of

Show = Callable[[bytes], object]
_NAME = "test"
# These relate a test to others, which are not in its file.
_LEFT_TO_THE_RUN = (
    *("DEPENDS", "FIXTURES_SETUP", "FIXTURES_REQUIRED", "FIXTURES_CLEANUP", "LABELS"),
    *("PROCESSOR_AFFINITY", "RESOURCE_GROUPS", "GENERATED_RESOURCE_SPEC_FILE"),
)
_OF_THE_TEST = b"1: "
_LAST_OF_THE_HEADING = b"1: Test timeout computed to be: "
_STATUS = re.compile(rf"^1/1 Test +#1: {_NAME} \.+ *(?:\*\*\*)?(.*?) *[\d.]+ sec$", re.MULTILINE | re.DOTALL)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_SAYS_WHY = re.compile(r"\b(error|failure|failed|expected|assert)", re.IGNORECASE)
_TAIL = 4000
_LAST_LINES = 8


class Status(enum.Enum):
    PASSED = enum.auto()
    SKIPPED = enum.auto()
    FAILED = enum.auto()
    TIMED_OUT = enum.auto()
    CRASHED = enum.auto()
    NOT_STARTED = enum.auto()

    @property
    def is_failure(self) -> bool:
        return self not in (Status.PASSED, Status.SKIPPED)


@dataclass(frozen=True)
class Result:
    status: Status
    message: str = ""


def run_test(program: str, test: CTest, scratch: Path, show: Show) -> Result:
    """`show` is given the test's output as it comes, so that a hang shows how far it got."""
    env = {name: value for name, value in os.environ.items() if name != "CTEST_OUTPUT_ON_FAILURE"}
    with tempfile.TemporaryDirectory(prefix="ctest-", dir=scratch) as folder, tempfile.TemporaryFile(dir=folder) as err:
        Path(folder, TEST_FILE).write_bytes(os.fsencode(_test_file(test)))
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": err}
        with subprocess.Popen([program, "--verbose"], cwd=folder, env=env, **streams) as process:
            try:
                report, tail = _follow(process, show)
            except BaseException:  # As from pytest-timeout. Leaving the block would wait for the test.
                process.kill()
                raise
        err.seek(0)
        complaint = err.read()
    texts = (_COLOUR.sub("", each.decode(errors="replace")) for each in (report, tail, complaint))
    return judge(test, process.returncode, *texts)


def _follow(process: "subprocess.Popen[bytes]", show: Show) -> tuple[bytes, bytes]:
    """CTest's own words, and the test's last. CTest begins each of the test's lines with the test's number."""
    own, tail, has_begun = [], b"", False
    for line in _lines(output_of(process)):
        if not line.startswith(_OF_THE_TEST):
            own.append(line)
        elif not has_begun and line.startswith(_LAST_OF_THE_HEADING):
            has_begun, tail = True, b""
        else:
            show(line := line.removeprefix(_OF_THE_TEST))
            tail = (tail + line)[-_TAIL:]
    return b"".join(own), tail


def _test_file(test: CTest) -> str:
    """The text of a test file that has only `test`."""
    properties = {name: value for name, value in test.properties.items() if name not in _LEFT_TO_THE_RUN}
    command = " ".join(map(_quoted, test.command or ["/the program was not found"]))
    settings = " ".join(f"{_quoted(name)} {_quoted(_as_cmake(value))}" for name, value in properties.items())
    return f"add_test({_NAME} {command})\nset_tests_properties({_NAME} PROPERTIES {settings})\n"


def judge(test: CTest, exit_code: int, report: str, output: str, complaint: str) -> Result:
    """`report` and `complaint` are what CTest itself wrote to its two streams. Only its exit code passes a test."""
    if not (match := _STATUS.search(report)):
        return Result(Status.NOT_STARTED, f"ctest {describe_exit(exit_code)} with no verdict\n\n{complaint}".strip())
    verdict = " ".join(match[1].split())
    if not exit_code and verdict.startswith("Passed"):
        return Result(Status.PASSED)
    if verdict.startswith("Not Run (Disabled)"):
        return Result(Status.SKIPPED, "it has the property DISABLED")
    if not exit_code and verdict.startswith("Skipped"):
        return Result(Status.SKIPPED, "it met its SKIP_RETURN_CODE or SKIP_REGULAR_EXPRESSION")
    if verdict.startswith("Not Run"):
        missing = "its program does not exist. Make the default build target build it"
        why = complaint.partition("Errors while running CTest")[0].strip() if test.command else missing
        return Result(Status.NOT_STARTED, f"CTest could not start the test: {why}")
    kinds = {"Timeout": Status.TIMED_OUT, "Exception": Status.CRASHED, "Subprocess": Status.CRASHED}
    status = next((kind for word, kind in kinds.items() if verdict.startswith(word)), Status.FAILED)
    if status is Status.FAILED and test.properties.get("WILL_FAIL"):
        verdict += ". The test has WILL_FAIL, so its program was meant to fail"
    lines = [line for line in output.splitlines() if line.strip()]
    if verdict == "Failed" and (cause := next(filter(_SAYS_WHY.search, lines), None)):
        verdict += f": {cause.strip()}"
    return Result(status, "\n".join([f"CTest reports: {verdict}\n", *lines[-_LAST_LINES:]]).strip())


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from (line + b"\n" for line in lines)
    if rest:
        yield rest


def _as_cmake(value: object) -> str:
    match value:
        case bool():
            return "ON" if value else "OFF"
        case {"timeout": seconds, "regex": patterns}:
            return f"{seconds};{_as_cmake(patterns)}"
        case list():
            return ";".join(str(entry).replace(";", r"\;") for entry in value)
    return str(value)


def _quoted(text: str) -> str:
    """As a bracket argument, in which CMake drops only the first newline."""
    signs = "="
    while f"]{signs}" in text:
        signs += "="
    return f"[{signs}[\n{text}]{signs}]"
