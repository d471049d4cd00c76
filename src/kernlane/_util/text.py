"""Small helpers for messages, and for text that came from tests."""

import difflib
import os
import re
import sys
from collections.abc import Iterable

# Control characters, lone surrogates and non-characters: XML forbids them, and terminals obey some.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_DIAGNOSTIC = re.compile(r"^(?P<cause>.*([:;]|ptxas\S*|nvcc) +(fatal error|error|fatal) *:.*)$", re.MULTILINE)
_FIRST_CAUSE = re.compile(
    r"^( *)Traceback \(most recent call last\):\n(?:\1 .*\n)+\1(?P<cause>\S.*[^\s:])$", re.MULTILINE
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def gist(problem: str) -> str:
    """The line that sums a compile error up.

    That is the first diagnostic, which may follow much source, or what began a chain of tracebacks, or else the last.
    """
    problem = _COLOUR.sub("", problem)
    if match := _DIAGNOSTIC.search(problem) or _FIRST_CAUSE.search(problem):
        return match["cause"].strip()
    lines = [line.strip() for line in problem.splitlines()]
    marked = lines[-1:] == ["^"] and len(lines) > 1  # Triton points at the source, and may add no more.
    return next(filter(None, reversed(lines[:-1] if marked else lines)), "")


def say(message: str) -> None:
    """Tell the user what the harness is doing."""
    print(f"kernlane: {printable(message)}", flush=True)


def say_aside(message: str) -> None:
    """The same, where standard output belongs to another command."""
    try:
        print(f"kernlane: {printable(message)}", file=sys.stderr, flush=True)
    except OSError:  # There is nowhere left to say so, and the exit code must not change for it.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def print_error(message: str) -> None:
    say_aside(f"error: {message}")


def printable(text: str) -> str:
    """Spell out as ``\\x1b`` whatever a report or a terminal could not hold as text."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def clip(text: str, limit: int) -> str:
    """Keep about `limit` characters, from the start and the end."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half} characters left out ...]\n{text[-half:]}"


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the likeliest spelling, or else every choice."""
    known = sorted(choices)
    if close := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(known)}." if known else "There is nothing to choose from."


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes // 60} h {minutes % 60} min"
        if minutes >= 60
        else f"{minutes} min {rest} s"
        if minutes
        else f"{rest} s"
    )


def format_seconds(seconds: float) -> str:
    """To three figures, in the unit that suits."""
    units = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
    scale, unit = next((pair for pair in units if seconds >= 0.9995 * pair[0]), units[-1])
    value = seconds / scale
    return f"{value:.0f} {unit}" if value >= 99.95 else f"{value:#.3g} {unit}"


def plural(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
