"""``junit.xml``: one test case for each entry of the results."""

import xml.etree.ElementTree as ET
from collections import Counter

from msgspec import structs

from kernlane._model.errors import ExitCode
from kernlane._model.results import Key, Outcome, Results, Verdict
from kernlane._util.text import clip, printable

_TEXT_BUDGET, _SHORTEST = 5_000_000, 200
"""In characters, each of which takes up to five bytes. GitLab reads no file over 30 MB."""
_ELEMENTS = {
    Outcome.FAILED: "failure",
    Outcome.ERROR: "error",
    Outcome.CRASHED: "error",
    Outcome.TIMEOUT: "error",
    Outcome.SKIPPED: "skipped",
    Outcome.XFAILED: "skipped",
    Outcome.NOT_RUN: "skipped",
}


def to_junit(results: Results) -> bytes:
    tests = list(results.tests)
    if results.exit_code != ExitCode.OK and not any(test.outcome.is_failure for test in tests):
        # A viewer knows nothing of the exit code, and would show a failed build or a missed gate as green.
        tests.append(Verdict("kernlane::run", Outcome.ERROR, results.reason or f"exit code {results.exit_code}"))
    counts = Counter(_ELEMENTS.get(test.outcome) for test in tests)
    root = ET.Element("testsuites")
    suite = _add(root, "testsuite", name="kernlane", tests=len(tests), time=f"{results.seconds:.3f}")
    suite.attrib |= {
        "failures": str(counts["failure"]),
        "errors": str(counts["error"]),
        "skipped": str(counts["skipped"]),
    }
    limit = _limit_for([len(printable(text)) for test in tests for text in (test.message, test.output)])
    for test in tests:
        _add_case(suite, structs.replace(test, message=clip(test.message, limit), output=clip(test.output, limit)))
    return bytes(ET.tostring(root, encoding="utf-8", xml_declaration=True))


def _limit_for(lengths: list[int]) -> int:
    """The most that each text may keep, for all to fit. The short ones stay whole."""
    left = _TEXT_BUDGET
    for position, length in enumerate(sorted(lengths)):
        if length > (share := left // (len(lengths) - position)):
            return max(share, _SHORTEST)
        left -= length
    return _TEXT_BUDGET


def _add_case(suite: ET.Element, test: Verdict) -> None:
    address, bracket, parameters = test.id.partition("[")
    file, *names = address.split("::")
    *classes, name = [file.removesuffix(".py").replace("/", "."), *names]
    name = str(Key(name + bracket + parameters, test.target))
    case = _add(suite, "testcase", classname=".".join(classes), name=name, time=f"{test.seconds:.3f}")
    ours = {"flaky": test.flaky, "target": test.target, "kernels": test.kernels, "stopped_early": test.stopped_early}
    if properties := [*test.properties, *((key, str(value).lower()) for key, value in ours.items() if value)]:
        holder = _add(case, "properties")
        for key, value in properties:
            _add(holder, "property", name=key, value=value)
    if element := _ELEMENTS.get(test.outcome):
        _add(case, element, type=test.outcome.value, message=test.headline).text = printable(test.message)
    if test.output:
        _add(case, "system-out").text = printable(test.output)


def _add(parent: ET.Element, tag: str, **attributes: object) -> ET.Element:
    return ET.SubElement(parent, tag, {name: printable(str(value)) for name, value in attributes.items()})
