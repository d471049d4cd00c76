"""The matrix, and the workflows' own shell steps, run here on a sample project as a runner would run them."""

import json
import re
import shutil
import subprocess
import sys
from collections import defaultdict

import pytest
import yaml

from harness import REPOSITORY, needs
from samples import TIMED

WORKFLOWS = {path.stem: yaml.safe_load(path.read_text()) for path in (REPOSITORY / ".github/workflows").glob("*.yml")}
NOXFILE = """
    import nox, sys
    from kernlane.nox import bench_lane, lane
    print("noise")

    lane("cpu", shards=2, coverage=True, tags=["pr"])
    lane("varied", python=["%d.%d" % sys.version_info[:2]], env={"MODE": ["a b", "c"]}, shards=2, tags=["varied"])
    lane("gpu", runs_on=["self-hosted", "h100"], devices="cuda", tags=["nightly"])
    bench_lane(paths=["test_speed.py"], runs_on="h100")

    @nox.session(venv_backend="none", tags=["pr"])
    def lint(session): assert not session.posargs
    @nox.session(venv_backend="none", tags=["plain"])
    def docs(session): pass
"""


@pytest.fixture
def project(project):
    tests = "import lib, time\ndef test_a(): time.sleep(0.1)\ndef test_b():\n    assert lib.x"
    project.write(noxfile=NOXFILE, lib="x = 1", test_a=tests)
    for name, command in {
        "kernlane": f"'{sys.executable}' -m kernlane",
        "nox": f"'{sys.executable}' -m nox",
        "with-tools": "",
    }.items():
        project.write({f"ci/{name}": f'#!/bin/sh\nexec {command} "$@"\n'})
        (project.root / "ci" / name).chmod(0o755)
    project.commit()
    return project


def run_steps(project, job, context):
    """Returns whether all passed, and their output. Each expression must be one of `context`."""
    files = {name: project.root / "signals" / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
    passed, output = True, ""
    for step in (step for step in job["steps"] if "run" in step and (passed or "if" in step)):
        env = {
            name: re.sub(r"\$\{\{ (.+?) \}\}", lambda m: context[m[1]], value)
            for name, value in step.get("env", {}).items()
        }
        env = {**project.env, **files, "GITHUB_ACTIONS": "true", **env}
        done = subprocess.run(
            ["bash", "-e", "-c", step["run"]], cwd=project.root, env=env, capture_output=True, text=True
        )
        passed, output = passed and not done.returncode, output + done.stdout + done.stderr
    return passed, output


def run_lanes(project, name, changed="", tag="pr"):
    """Each job has a checkout of its own, and files travel as the artifacts do."""
    jobs, plan, report = WORKFLOWS["lanes"]["jobs"], project.clone(f"{name} plan"), project.clone(f"{name} report")

    def carry(source, target, pattern):
        for path in (source.root / ".kernlane").glob(pattern):
            (copy := target.root / path.relative_to(source.root)).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if path.is_dir() else shutil.copy)(path, copy)

    carry(project, plan, "*.json")
    assert run_steps(plan, jobs["plan"], {"inputs.tag": tag})[0]
    results = []
    for entry in json.loads(plan.told("GITHUB_OUTPUT").removeprefix("matrix="))["include"]:
        carry(plan, runner := project.clone(f"{name} {entry['id']}"), "*.json")
        context = {
            f"matrix.{key}": value if isinstance(value, str) else json.dumps(value) for key, value in entry.items()
        }
        results.append(run_steps(runner, jobs["test"], {**context, "inputs.changed": changed}))
        carry(runner, report, "runs-of-ci/*")
    carry(plan, report, "*.json")
    result = "success" if all(passed for passed, _ in results) else "failure"
    passed, output = run_steps(report, jobs["report"], {"needs.test.result": result})
    carry(report, project, "*.json")
    return passed, "".join(text for _, text in results) + output, report.told("GITHUB_STEP_SUMMARY")


def test_a_push_and_then_pull_requests(project):
    passed, output, summary = run_lanes(project, "push")
    assert (passed, summary.partition("\n")[0], "## Coverage" in summary) == (True, "# 2 passed", True), output
    project.write({"README.md": "words"})
    project.commit()
    passed, output, summary = run_lanes(project, "docs", "HEAD^1")
    assert (passed, summary.partition("\n")[0]) == (True, "# No tests ran"), output
    assert "2 tests left out by --changed, which saves " in summary
    project.write(lib="x = 0")
    project.commit()
    passed, output, summary = run_lanes(project, "bug", "HEAD^1")
    assert (passed, summary.partition("\n")[0]) == (False, "# 1 failed"), output
    assert "\n::error file=test_a.py,line=4,title=failed%3A test_a.py%3A%3Atest_b::assert 0%0Akernlane run" in output


def test_a_tag_with_only_ordinary_sessions_needs_no_merge(project):
    passed, output, summary = run_lanes(project, "plain", tag="plain")
    assert (passed, summary) == (True, "No lane has left a report.\n"), output


def test_each_variant_has_its_jobs_and_one_failure_fails_the_merge(project):
    project.write(test_b="import os\ndef test_mode(): assert os.environ['MODE'] == 'c'")
    project.commit()
    passed, output, summary = run_lanes(project, "varied", tag="varied")
    assert (passed, summary.partition("\n")[0]) == (False, "# 1 failed, 2 passed"), output
    assert (output.count("$ MODE='a b' "), output.count("$ MODE=c ")) == (2, 2)


@pytest.mark.parametrize("folder", [".github/workflows", "src/kernlane/_commands/init/workflows"])
@pytest.mark.parametrize(("workflow", "job"), [("lanes", "test"), ("comments", "bench")])
def test_a_job_sets_up_its_python_and_fails_without_it(folder, workflow, job):
    steps = yaml.safe_load((REPOSITORY / folder / f"{workflow}.yml").read_text())["jobs"][job]["steps"]
    [index] = [index for index, step in enumerate(steps) if "setup-python" in step.get("uses", "")]
    assert steps[index]["if"] == steps[index]["with"]["python-version"] == "${{ matrix.python }}"
    assert "nox --error-on-missing-interpreters" in steps[index + 1]["run"]


@pytest.mark.parametrize("folder", [".github/workflows", "src/kernlane/_commands/init/workflows"])
def test_a_pull_request_starts_from_the_newest_map_of_its_base(folder):
    def jobs_of(name):
        return yaml.safe_load((REPOSITORY / folder / f"{name}.yml").read_text())["jobs"]

    plan, report = (
        [step for step in jobs_of("lanes")[job]["steps"] if "actions/cache/" in step.get("uses", "")]
        for job in ("plan", "report")
    )
    assert [step["with"]["restore-keys"] for step in plan] == ["history-", "map-"]
    assert (report[-1]["with"]["key"], report[-1]["with"]["path"]) == (
        plan[-1]["with"]["key"],
        plan[-1]["with"]["path"],
    )
    assert "github.event_name != 'pull_request'" in report[-1]["if"]
    assert "'HEAD^1'" in jobs_of("pull-request")["lanes"]["with"]["changed"]


def test_the_matrix_has_each_lanes_runner(project):
    started = subprocess.run(["ci/kernlane", "matrix", "--tag", "nightly"], cwd=project.root, capture_output=True)
    job = {"id": "gpu", "session": "gpu", "lane": True, "shard": "", "runs_on": ["self-hosted", "h100"]}
    assert json.loads(started.stdout) == {"include": [job]}
    project.kernlane("matrix", "--tag", "nighly").expect(4, "Did you mean 'nightly'?")


@pytest.mark.parametrize(
    ("result", "open_issue", "calls"),
    [
        ("success", "", []),
        ("success", "7", ["issue close 7"]),
        ("failure", "7", ["issue comment 7"]),
        ("failure", "", ["label create nightly-failure", "issue create --label"]),
    ],
)
def test_the_nightly_keeps_one_issue(inline, result, open_issue, calls):
    inline.write(
        {"bin/gh": f'#!/bin/sh\nif [ "$2" = list ]; then echo {open_issue}; else echo "$1 $2 $3" >>signals/log; fi'}
    )
    (inline.root / "bin/gh").chmod(0o755)
    inline.env["PATH"] = f"{inline.root / 'bin'}:{inline.env['PATH']}"
    context = dict.fromkeys(("github.token", "github.repository", "github.server_url", "github.run_id"), "x")
    assert run_steps(inline, WORKFLOWS["nightly"]["jobs"]["issue"], {**context, "needs.lanes.result": result})[0]
    assert inline.log == calls


FAKE_GH = """#!/bin/bash
echo "$*" >>signals/log
case "$*" in
  *permission*) answer=permission ;; *pulls*) answer=pull ;; "run list"*) answer=runs ;;
  *) cp comment.md signals/comment 2>/dev/null; exit 0 ;;
esac
jq -r "${@: -1}" "signals/$answer"
"""
COMMENTS = WORKFLOWS["comments"]["jobs"]


def github_answers(project, **answers):
    """Puts a `gh` on the PATH that logs its calls, and answers through the real jq. Returns a context for any job."""
    project.write({"bin/gh": FAKE_GH, **{f"signals/{name}": json.dumps(value) for name, value in answers.items()}})
    (project.root / "bin/gh").chmod(0o755)
    project.env["PATH"] = f"{project.root / 'bin'}:{project.env['PATH']}"
    return defaultdict(lambda: "x", {"github.event.comment.created_at": "2026-01-02T10:00:00Z"})


@needs("jq")
@pytest.mark.parametrize(
    ("permission", "origin", "pushed_at", "approved"),
    [
        ("write", "fork", "2026-01-02T09:59:59Z", True),
        ("admin", "x", "2026-01-02T10:00:01Z", True),
        ("read", "x", "2026-01-02T09:59:59Z", False),
        ("write", "fork", "2026-01-02T10:00:01Z", False),
        ("write", None, None, False),
    ],
)
def test_a_comment_needs_a_maintainer_who_saw_the_commit(inline, permission, origin, pushed_at, approved):
    pull = {"head": {"sha": "abc", "repo": {"full_name": origin, "pushed_at": pushed_at}}, "base": {"sha": "def"}}
    context = github_answers(inline, permission={"permission": permission}, pull=pull)
    assert run_steps(inline, COMMENTS["approve"], context)[0] == approved
    assert inline.told("GITHUB_OUTPUT") == ("commit=abc\nbase=def\n" if approved else None)


@needs("jq")
def test_re_test_reruns_each_workflows_latest_failure(inline):
    runs = [(1, "a", "failure"), (2, "a", "success"), (3, "b", "failure"), (4, "c", "")]
    runs = [dict(zip(("databaseId", "workflowName", "conclusion"), run, strict=True)) for run in runs]
    assert run_steps(inline, COMMENTS["re-test"], github_answers(inline, runs=runs))[0]
    assert inline.log[1:] == ["run rerun 3 --failed"]


def test_regression_perf_posts_the_table(project):
    project.write(TIMED)
    project.commit()
    context = github_answers(project) | {"needs.approve.outputs.base": project.git("rev-parse", "HEAD")}
    assert run_steps(project, COMMENTS["post"], context)[0]
    assert project.told("comment").startswith("The comparison failed before it had a table.")
    project.write({"src/lib/__init__.py": "COST = 0.002"})
    project.commit()
    assert run_steps(project, COMMENTS["plan"], context)[0]
    [job] = json.loads(project.told("GITHUB_OUTPUT").removeprefix("matrix="))["include"]
    assert job["runs_on"] == ["h100"]
    passed, output = run_steps(project, COMMENTS["bench"], context | {f"matrix.{key}": job[key] for key in job})
    assert (passed, "exit code 12" in output) == (False, True), output
    shutil.copytree(project.root / ".kernlane/speed", project.root / "speed")
    assert run_steps(project, COMMENTS["post"], context)[0]
    assert "| 1.00 ms | 2.00 ms | 0.500 (0.500 to 0.500) | **slower** |" in project.told("comment")


def test_no_expression_is_pasted_into_a_shell_line():
    steps = [
        step for workflow in WORKFLOWS.values() for job in workflow["jobs"].values() for step in job.get("steps", ())
    ]
    assert [step["run"] for step in steps if "${{" in step.get("run", "")] == []


def test_slurm_needs_a_lane_and_a_cluster(project):
    project.kernlane("slurm", "lint").expect(4, "'lint' is not a lane")
    project.env["PATH"] = str(project.root / "ci")
    project.kernlane("slurm", "cpu").expect(11, "sbatch was not found")
