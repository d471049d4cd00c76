"""A comparison as ``bench.md``, ``bench.json`` and ``bench.svg``, and on the terminal."""

import os
import statistics
from pathlib import Path

from kernlane._commands.bench.chart import to_svg
from kernlane._commands.bench.comparison import RISK, Benchmark, Comparison, Finding
from kernlane._os.files import write_atomically
from kernlane._reports.markup import block, cell, code
from kernlane._reports.terminal import nearby
from kernlane._util.text import format_seconds, plural, print_error, printable, say

FILES = ("bench.md", "bench.json", "bench.svg")

_HEADINGS = ("Benchmark", "Base", "Current", f"Speed-up ({1 - RISK:.0%} interval)", "Finding")
_EXPLAINED = (Finding.BROKE, Finding.VANISHED, Finding.NO_BASE)
# GitHub refuses a comment of over 65,536 characters.
_ROOM_FOR_ROWS = 36_000
_MOST_BLOCKS = 5


def write_reports(comparison: Comparison, out: Path) -> None:
    for name, render in zip(FILES, (to_markdown, Comparison.to_json, to_svg), strict=True):
        write_atomically(out / name, render(comparison))


def to_markdown(comparison: Comparison) -> str:
    explained = [each for each in comparison.benchmarks if each.finding in _EXPLAINED][:_MOST_BLOCKS]
    parts = [
        f"### Kernel speed: {comparison.headline}",
        _setting(comparison) if comparison.base else "",
        block(comparison.reason) if comparison.reason else "",
        _table(comparison.benchmarks) if comparison.benchmarks else "",
        *(f"**{each.finding.value}** {code(each.id)}\n\n{block(each.message, 3000)}" for each in explained),
        "\n".join(f"- {code(note)}" for note in comparison.notes[:_MOST_BLOCKS]),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def print_summary(comparison: Comparison, out: Path) -> None:
    rows = [_HEADINGS, *((printable(each.id), *_figures(each)) for each in comparison.benchmarks)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *figures, finding in rows if comparison.benchmarks else ():
        print(name.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), finding, sep="  ")
    for each in comparison.benchmarks:
        if each.finding in (*_EXPLAINED, Finding.SKIPPED):
            say(f"{each.finding.value}: {each.id}: {each.message.partition(os.linesep)[0]}")
    for note in comparison.notes:
        say(f"note: {note}")
    say(f"{comparison.headline} in {comparison.seconds:.1f} s; reports are in {nearby(out)}")
    if comparison.reason:
        print_error(comparison.reason)


def _setting(comparison: Comparison) -> str:
    changes = " with uncommitted changes" if comparison.dirty else ""
    devices = f" on {', '.join(map(code, comparison.devices))}" if comparison.devices else ""
    return (
        f"`{comparison.current[:12]}`{changes} against `{comparison.base[:12]}`, at {comparison.size} size{devices}. "
        f"A speed-up below 1 is a slowdown, and the threshold is {comparison.threshold:g}%."
    )


def _table(benchmarks: tuple[Benchmark, ...]) -> str:
    lines, room = [f"| {' | '.join(_HEADINGS)} |", "|---|--:|--:|--:|---|"], _ROOM_FOR_ROWS
    for shown, each in enumerate(benchmarks):
        *figures, finding = _figures(each)
        cells = (cell(each.id), *figures, f"**{finding}**" if each.finding.misses_the_gate else finding)
        if (room := room - len(row := f"| {' | '.join(cells)} |")) < 0:
            return "\n".join([*lines, f"\n`bench.json` has {plural(len(benchmarks) - shown, 'more benchmark')}."])
        lines.append(row)
    return "\n".join(lines)


def _figures(benchmark: Benchmark) -> tuple[str, ...]:
    times = (format_seconds(statistics.median(side)) if side else "" for side in (benchmark.base, benchmark.current))
    found = benchmark.speed_up
    ratio = f"{found.estimate:.3f} ({found.low:.3f} to {found.high:.3f})" if found else ""
    return *times, ratio, benchmark.finding.value
