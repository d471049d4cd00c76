"""Which files that no test has read leave ``--changed`` with no doubt."""

import pytest

from kernlane._impact.bystanders import Bystanders

WORKFLOWS = {
    "gpu.yml": "jobs: {a: {uses: ./.github/workflows/tests.yaml}}",
    "tests.yaml": "jobs: {a: {uses: owner/repo/.github/workflows/build.yml@main}}  # See .github/workflows/gpu.yml",
    "build.yml": "on: workflow_call",
    "docs.yml": "on: push",
    "foreign.yml": "jobs: {a: {uses: other/repo/.github/workflows/theirs.yml@v1}}",
}


def started_by(workflow, event="pull_request"):
    return {"GITHUB_WORKFLOW_REF": f"owner/repo/.github/workflows/{workflow}@refs/heads/a", "GITHUB_EVENT_NAME": event}


@pytest.mark.parametrize(
    ("env", "bystanders"),
    [
        (started_by("gpu.yml"), {"docs.yml", "foreign.yml"}),
        (started_by("docs.yml"), WORKFLOWS.keys() - {"docs.yml"}),
        (started_by("foreign.yml"), set()),
        (started_by("required.yml"), set()),
        (started_by("gpu.yml", "workflow_run"), set()),
        ({}, set()),
    ],
    ids=["calls others", "alone", "calls out", "started from outside", "follows another", "unknown"],
)
def test_a_workflow_stands_by_only_if_it_surely_has_no_part_in_the_run(tmp_path, env, bystanders):
    (folder := tmp_path / ".github/workflows").mkdir(parents=True)
    for name, text in WORKFLOWS.items():
        (folder / name).write_text(text)
    assert {name for name in WORKFLOWS if f".github/workflows/{name}" in Bystanders(tmp_path, env)} == bystanders


def test_other_tools_settings_stand_by_but_an_action_does_not(tmp_path):
    bystanders = Bystanders(tmp_path, {})
    names = [".pre-commit-config.yaml", "csrc/.clang-format", "docs/a.txt", ".github/actions/a/action.yml", "a.txt"]
    assert [name for name in names if name not in bystanders] == names[3:]
