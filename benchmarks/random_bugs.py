"""Plants seeded bugs in a project of Python and Triton, and checks that ``--changed`` fails wherever a whole run does.

Run it in a clean checkout, after a coverage run with the same flags:
    python random_bugs.py --count 35 src/ops -- --compile-only sm_90a tests
The places come from that run's coverage, and not from its dependency map.
"""

import argparse
import ast
import json
import random
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

OUT = Path(".kernlane/out/default")
Bug = tuple[str, str, ast.AST, str]
"""Its kind, its file, the node that it replaces, and the new text."""


def reached() -> tuple[dict[str, set[int]], dict[str, set[int]]]:
    """By file: the lines of Python that ran, and the first lines of the kernels that were compiled."""
    lines, kernels = defaultdict(set), defaultdict(set)
    for record in (OUT / "coverage/lcov.info").read_text().splitlines():
        if record.startswith("SF:"):
            file = record[3:]
        elif record.startswith("DA:") and record.split(",")[1] != "0":
            lines[file].add(int(record[3:].split(",")[0]))
    for kernel in json.loads((OUT / "kernels.json").read_text())["kernels"]:
        kernels[kernel["file"]].update([kernel["line"]] * (kernel["state"] != "unreached"))
    return lines, kernels


def bugs_in(file: str, ran: set[int], kernels: set[int]) -> Iterator[Bug]:
    tree = ast.parse(text := Path(file).read_text())
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    named = set()
    for function in functions:
        simple = [each for each in ast.walk(function) if isinstance(each, ast.Assign | ast.Return)]
        if function.lineno in kernels:
            kind = "kernel" if f"{function.name}[" in text else "helper"
            yield from ((kind, file, each, "no_such_name") for each in simple if each in function.body)
            for key in (
                each for outer in function.decorator_list for each in ast.walk(outer) if isinstance(each, ast.Dict)
            ):
                yield from (("decorator", file, each, "'NO_SUCH_KEY'") for each in key.keys[:1] if each)
        else:
            simple = [each for each in simple if each.lineno in ran]
            yield from (("function", file, each, "no_such_name") for each in simple)
            yield from (("decorator", file, each, "(lambda _: print)") for each in function.decorator_list if simple)
        named |= {each.id for step in simple for each in ast.walk(step) if isinstance(each, ast.Name)}
    for node in tree.body:
        if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", None) in named:
            yield "constant", file, node.value, "object()"


def planted(text: str, node: ast.AST, new: str) -> str:
    lines = text.encode().splitlines(keepends=True)
    before = b"".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
    after = lines[node.end_lineno - 1][node.end_col_offset :] + b"".join(lines[node.end_lineno :])
    return (before + new.encode() + after).decode()


def fails(flags: list[str], *more: str) -> bool:
    history = (path := Path(".kernlane/history.json")).read_bytes()
    command = [sys.executable, "-m", "kernlane", "run", *flags, *more, "--out", ".kernlane/out/bug", "--", "-x"]
    code = subprocess.run(command, capture_output=True).returncode
    path.write_bytes(history)  # Or the next bug would select this one's failures.
    return code != 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="where to plant them")
    parser.add_argument("flags", nargs="*", help="for `kernlane run`")
    parser.add_argument("--count", type=int, default=35)
    args, (lines, kernels) = parser.parse_args(), reached()
    if fails(args.flags):
        parser.error("the run fails with no bug planted, so every bug would pass for caught. Leave those tests out.")
    by_kind = defaultdict(list)
    for file in sorted(name for name in {*lines, *kernels} if name.startswith(args.folder) and name.endswith(".py")):
        for bug in bugs_in(file, lines[file], kernels[file]):
            by_kind[bug[0]].append(bug)
    for bugs in by_kind.values():
        random.Random(0).shuffle(bugs)
    in_turn = sorted((position, kind) for kind, bugs in by_kind.items() for position in range(len(bugs)))
    outcomes = Counter()
    for kind, file, node, new in (by_kind[kind][position] for position, kind in in_turn[: args.count]):
        text = Path(file).read_text()
        Path(file).write_text(planted(text, node, new))
        try:
            outcome = (
                "caught" if fails(args.flags, "--changed", "HEAD") else "MISSED" if fails(args.flags) else "harmless"
            )
        finally:
            Path(file).write_text(text)
        outcomes[outcome] += 1
        print(f"{kind} at {file}:{node.lineno}: {outcome}", flush=True)
    print(dict(outcomes))
    return int("MISSED" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
