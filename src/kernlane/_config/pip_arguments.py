"""Arguments of ``pip install``, and the files of requirements and constraints that they include."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kernlane._model.errors import UsageError

REQUIREMENTS = ("-r", "--requirement")
INCLUDES = (*REQUIREMENTS, "-c", "--constraint")
FIND_LINKS = ("-f", "--find-links")

_WITH_A_VALUE = (
    *INCLUDES,
    *FIND_LINKS,
    *("-e", "--editable", "-i", "--index-url", "--extra-index-url", "--trusted-host", "--group"),
    *("--no-binary", "--only-binary", "-C", "--config-settings", "--upgrade-strategy"),
)
_OPTION = re.compile(r"(--[\w-]+|-\w)[ =]*(.*)")


class Item(NamedTuple):
    """An option with its value, or a requirement, which has no option."""

    option: str
    value: str

    @property
    def words(self) -> list[str]:
        return [word for word in self if word]


def items_of(arguments: Sequence[str]) -> list[Item]:
    items, words = [], iter(arguments)
    for word in words:
        item = _item(word)
        if item.option in _WITH_A_VALUE:
            items.append(item if item.value else Item(item.option, next(words, "")))
        else:
            items.append(Item(word, "") if item.option else item)
    return items


def items_in(file: Path) -> list[Item]:
    try:
        text = file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise UsageError(f"the requirements in {file} can't be read: {error}.") from error
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.replace("\\\n", " ").splitlines())
    return [_item(line) for line in lines if line]


def included_file(item: Item, folder: Path) -> Path | None:
    """`folder` is that of the file that has the item. A URL or a missing file is left to the installer."""
    path = folder / item.value.strip("'\"")
    return path.resolve() if item.option in INCLUDES and os.path.isfile(path) else None  # noqa: PTH113


def walk(
    items: Sequence[Item], folder: Path, follow: Sequence[str] = INCLUDES, inside: frozenset[Path] = frozenset()
) -> Iterator[tuple[Item, Path]]:
    """Each item, and each in the files that the options `follow` include, with the folder that it was found in."""
    for item in items:
        yield item, folder
        if item.option in follow and (file := included_file(item, folder)) and file not in inside:
            yield from walk(items_in(file), file.parent, follow, inside | {file})


def _item(text: str) -> Item:
    return Item(match[1], match[2]) if (match := _OPTION.fullmatch(text)) else Item("", text)
