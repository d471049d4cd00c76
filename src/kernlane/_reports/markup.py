"""Sets text that came from tests as Markdown code, so that it can't become markup."""

import re

from kernlane._util.text import clip, printable


def code(text: str) -> str:
    text = clip(printable(text), 400).replace("\n", " ")
    fence = _fence(text, 1)
    return f"{fence} {text} {fence}"


def cell(text: str) -> str:
    """In a table, a bar ends the cell even inside code."""
    return code(text).replace("|", "\\|")


def block(text: str, longest: int = 4000) -> str:
    text = clip(printable(text), longest)
    fence = _fence(text, 3)
    return f"{fence}text\n{text}\n{fence}"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
