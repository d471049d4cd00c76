"""Finds the report of AddressSanitizer or UndefinedBehaviorSanitizer in a process's output."""

import re
from dataclasses import dataclass

_OF_ADDRESSES = re.compile(
    r"^==\d+==ERROR: (?P<what>\w+Sanitizer:? [\w-]+).*?^SUMMARY: (?P<summary>[^\n]*)", re.MULTILINE | re.DOTALL
)
_OF_BEHAVIOUR = re.compile(r"^(?P<place>[^\n]+?): runtime error: (?P<what>[^\n]*)(?:\n[^\n]+)*", re.MULTILINE)
_FRAME = re.compile(r" +#\d+ 0x[0-9a-f]+ +(?:in (?P<function>.*?) +)?(?P<place>/.*|\S+)$")
_OF_THE_INTERPRETER = re.compile(r"libpython|/bin/python|libffi|_ctypes\b|\bin (_?Py[A-Z_]|ffi_call|cfunction_)")
_OF_THE_RUNTIME = re.compile(r"libsanitizer|compiler-rt|lib(asan|ubsan|clang_rt|c\.so)|/usr/include/|/include/c\+\+/")


@dataclass(frozen=True)
class Report:
    headline: str
    text: str
    """Without the frames of Python's interpreter, and without the dump of shadow memory."""

    def __str__(self) -> str:
        return f"{self.headline}\n\n{self.text}"


def report_in(output: str) -> Report | None:
    if match := _OF_ADDRESSES.search(output):
        frames = filter(None, map(_FRAME.match, match[0].partition("\n\n")[0].splitlines()))
        own = next((each for each in frames if not _OF_THE_RUNTIME.search(each[0]) and ":" in each["place"]), None)
        where = f"{match['what']} at {own['place']} in {own['function']}" if own else match["summary"]
        return Report(where, _shortened(match[0]))
    if match := _OF_BEHAVIOUR.search(output):
        return Report(f"UndefinedBehaviorSanitizer: {match['what']} at {match['place']}", _shortened(match[0]))
    return None


def _shortened(report: str) -> str:
    """Each stack ends where it enters the interpreter, unless it begins there, as that of an allocation may."""
    kept, has_own, is_cut = [], False, False
    for line in report.splitlines():
        if not _FRAME.match(line):
            has_own = is_cut = False
        elif _OF_THE_INTERPRETER.search(line):
            if not (has_own or is_cut):
                kept.append(line)
            is_cut = True
        else:
            has_own |= not _OF_THE_RUNTIME.search(line)
        if not is_cut:
            kept.append(line)
    return "\n".join(kept)
