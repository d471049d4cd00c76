"""Puts what the runs of a test have shown of its configurations on its report, and reads that back for its verdict."""

from typing import Any

import pytest

from kernlane._model.request import Autotune
from kernlane._tuning.sweep import Swept
from kernlane._tuning.wording import TITLE, describe_blame
from kernlane._util.text import clip

_ATTRIBUTE = "kernlane_tuned"
_LONGEST_DISCARD = 2000


def report_on(swept: Swept[pytest.TestReport], mode: Autotune) -> pytest.TestReport:
    report, progress, blame = swept.decisive.report, swept.progress, swept.blame
    fields: dict[str, object] = {
        "configs": [*swept.decisive.choices.names],
        "configs_at_fault": [*blame.configs] if blame and blame.is_certain else [],
        "discarded": [clip(f"{name}\n{reason}", _LONGEST_DISCARD) for name, reason in progress.discarded.items()],
    }
    if mode == "all" and not blame:
        fields |= {"configs_checked": len(progress.checked), "configs_unchecked": progress.unchecked}
    setattr(report, _ATTRIBUTE, fields)
    if blame:
        _add(report, describe_blame(blame, mode))
    return report


def tuned_fields(report: pytest.TestReport) -> dict[str, Any]:
    fields = getattr(report, _ATTRIBUTE, {})
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


def _add(report: pytest.TestReport, text: str) -> None:
    if add_section := getattr(report.longrepr, "addsection", None):
        add_section(TITLE, text)
    elif report.failed:
        report.longrepr = f"{report.longreprtext}\n\n{text}"
    else:
        report.sections.append((TITLE, text))
