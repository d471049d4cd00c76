"""Finds the hooks that would misbehave if one session began in the main process and went on in each fork."""

import pytest

from kernlane._plugin.hook_owners import owners

_SEEING_THE_ITEMS = ("pytest_itemcollected", "pytest_collection_modifyitems", "pytest_collection_finish")
_ENDING = ("pytest_sessionfinish", "pytest_unconfigure")
# These have been seen to need nothing at the end but the reports.
_ONLY_REPORTING = ("pytest_benchmark", "pytest_html", "pytest_jsonreport", "xdist")


def would_lose_data(config: pytest.Config) -> str | None:
    if any(owner.package == "syrupy" for owner in owners(config, "pytest_sessionfinish")):
        return "the plugin syrupy would take every snapshot for unused in a process that collects but runs no test"
    return None


def why_unforkable(config: pytest.Config, folder_maker: str | None) -> str | None:
    """`folder_maker` is a place in the project's code that has made a folder, if there is one."""
    root = config.rootpath
    for hook in ("pytest_runtestloop", "pytest_cmdline_main"):
        for owner in owners(config, hook):
            if owner.wraps and (owner.is_the_project or hook == "pytest_runtestloop"):
                return f"{owner.name(root)} wraps {hook}, which a fork would never return to"
    seeing = {owner.package for owner in owners(config, *_SEEING_THE_ITEMS) if not owner.is_the_project}
    for owner in owners(config, "pytest_sessionfinish"):
        if owner.package in seeing.difference(_ONLY_REPORTING):
            return f"{owner.name(root)} may expect, at the end, that the tests have run where they were collected"
    starting = {owner.file: "pytest_sessionstart" for owner in owners(config, "pytest_sessionstart")}
    for hook in _ENDING:  # The first worker to leave would take away what the others need.
        for owner in owners(config, hook):
            if owner.is_the_project and (starter := folder_maker or starting.get(owner.file)):
                return f"{hook} in {owner.name(root)} may undo what {starter} has set up for all workers"
    return None
