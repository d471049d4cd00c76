"""Runs ``kernlane bench`` on a sample project, and reads its report."""

import json

OUT = ".kernlane/out/bench"


def bench(project, *args):
    return project.kernlane("bench", "--base", "HEAD", *args)


def report(project):
    return json.loads((project.root / OUT / "bench.json").read_text())


def findings(project):
    return {each["id"].partition("::")[2] or each["id"]: each["finding"] for each in report(project)["benchmarks"]}
