"""``bench.svg``: each speed-up with its interval, on a logarithmic axis."""

import math
import xml.etree.ElementTree as ET

from kernlane._commands.bench.comparison import Comparison, Finding
from kernlane._util.text import printable

_LABELS, _PLOT, _FINDINGS, _ROW, _TOP = 440, 400, 90, 22, 56
_LONGEST_LABEL = 58
_WIDEST = math.log(8)
_GREY, _RED = "#57606a", "#cf222e"
_COLOURS = {Finding.TOO_NOISY: "#9a6700", Finding.NO_BASE: "#9a6700", Finding.FASTER: "#1a7f37"}


def to_svg(comparison: Comparison) -> str:
    rows, threshold = comparison.benchmarks, 1 + comparison.threshold / 100
    ends = [abs(math.log(end)) for row in rows if row.speed_up for end in (row.speed_up.low, row.speed_up.high)]
    reach = 1.1 * max(2 * math.log(threshold), 0.02, min(_WIDEST, max(ends, default=0)))
    width, bottom = _LABELS + _PLOT + _FINDINGS, _TOP + _ROW * len(rows)

    def place(ratio: float) -> float:
        return round(_LABELS + _PLOT / 2 * (1 + max(-1, min(1, math.log(ratio) / reach))), 1)

    svg = ET.Element("svg", xmlns="http://www.w3.org/2000/svg", width=str(width), height=str(bottom + 30))
    svg.attrib |= {"font-family": "monospace", "font-size": "12"}
    _add(svg, "rect", width="100%", height="100%", fill="white")
    _add(svg, "text", f"Speed-up over {comparison.base[:12]}: {comparison.headline}", x=8, y=20, font_weight="bold")
    _add(svg, "text", "threshold", x=place(1 / threshold), y=_TOP - 8, fill=_RED, text_anchor="middle")
    _add(svg, "path", d=f"M{place(1 / threshold)} {_TOP}V{bottom}", stroke=_RED, stroke_dasharray="3")
    for ratio in (math.exp(reach * step / 2.2) for step in range(-2, 3)):
        _add(svg, "path", d=f"M{place(ratio)} {_TOP}V{bottom}", stroke=_GREY, opacity=1 if ratio == 1 else 0.2)
        _add(svg, "text", f"{ratio:.2f}", x=place(ratio), y=bottom + 16, text_anchor="middle")
    for index, row in enumerate(rows):
        y, colour = (
            _TOP + _ROW * (index + 0.5),
            _RED if row.finding.misses_the_gate else _COLOURS.get(row.finding, _GREY),
        )
        label = row.id if len(row.id) <= _LONGEST_LABEL else f"…{row.id[1 - _LONGEST_LABEL :]}"
        _add(_add(svg, "text", label, x=8, y=y + 4), "title", row.id)
        _add(svg, "text", row.finding.value, x=_LABELS + _PLOT + 12, y=y + 4, fill=colour)
        if found := row.speed_up:
            _add(svg, "path", d=f"M{place(found.low)} {y}H{place(found.high)}", stroke=colour, stroke_width=2)
            _add(svg, "circle", cx=place(found.estimate), cy=y, r=4, fill=colour)
    return ET.tostring(svg, encoding="unicode")


def _add(parent: ET.Element, tag: str, text: str = "", **attributes: object) -> ET.Element:
    element = ET.SubElement(parent, tag, {name.replace("_", "-"): str(value) for name, value in attributes.items()})
    element.text = printable(text)
    return element
