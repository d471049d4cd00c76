"""``cobertura.xml``: a package for each folder, and a class for each file."""

import posixpath
import time
from collections.abc import Collection
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from kernlane._coverage.lines import Covered, FileCoverage, totals_of
from kernlane._model.results import LineTotals
from kernlane._util.text import printable


def to_cobertura(files: Covered) -> bytes:
    report = Element("coverage", _rates(files.values()), version="kernlane", timestamp=str(int(time.time())))
    for kind, totals in zip(("lines", "branches"), _totals(files.values()), strict=True):
        report.attrib |= {f"{kind}-covered": str(totals.covered), f"{kind}-valid": str(totals.total)}
    SubElement(SubElement(report, "sources"), "source").text = "."
    packages = SubElement(report, "packages")
    folders: dict[str, Covered] = {}
    for name in sorted(files):
        folders.setdefault(printable(posixpath.dirname(name)), {})[printable(name)] = files[name]
    for folder, its_files in folders.items():
        package = SubElement(packages, "package", _rates(its_files.values()), name=folder.replace("/", "."))
        SubElement(package, "classes").extend(_class(name, file) for name, file in its_files.items())
    indent(report, "")
    return bytes(tostring(report, encoding="utf-8", xml_declaration=True))


def _class(name: str, file: FileCoverage) -> Element:
    entry = Element("class", _rates([file]), name=posixpath.basename(name).replace(".", "_"), filename=name)
    SubElement(entry, "methods")
    lines, branches = SubElement(entry, "lines"), file.branches_by_line()
    for number, count in sorted(file.lines.items()):
        line = SubElement(lines, "line", number=str(number), hits=str(count), branch=str(number in branches).lower())
        if taken := branches.get(number):
            line.set("condition-coverage", f"{int(taken.percent)}% ({taken.covered}/{taken.total})")
    return entry


def _totals(files: Collection[FileCoverage]) -> tuple[LineTotals, LineTotals]:
    lines = totals_of(count for file in files for count in file.lines.values())
    return lines, totals_of(count for file in files for count in file.branches.values())


def _rates(files: Collection[FileCoverage]) -> dict[str, str]:
    lines, branches = (str(each.covered / each.total if each.total else 1.0) for each in _totals(files))
    return {"line-rate": lines, "branch-rate": branches, "complexity": "0.0"}
