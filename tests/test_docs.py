"""The manual is true: its commands run, its settings load, and its reference has all that exists and nothing else."""

import dataclasses
import json
import os
import re
import shlex
import subprocess
import sys
from typing import get_type_hints

import pytest
import yaml

import kernlane
from harness import REPOSITORY
from kernlane._cli.parser import COMMANDS, parser_for, split_at_dashes
from kernlane._commands.bench.comparison import Benchmark, Comparison, Finding
from kernlane._config.settings import CapabilitySettings, DeclaredDevices, Settings, project_at
from kernlane._model.errors import ExitCode
from kernlane._model.results import Outcome, Results, Verdict
from samples import TIMED

SOURCE = REPOSITORY / "src" / "kernlane"
README, TUTORIAL = REPOSITORY / "README.md", REPOSITORY / "docs/tutorial.md"
PAGES = {
    page: page.read_text() for page in (README, REPOSITORY / "CHANGELOG.md", *sorted(REPOSITORY.glob("docs/*.md")))
}
REFERENCE = PAGES[REPOSITORY / "docs/reference.md"]
FLAGS = {command: set(re.findall(r"--[a-z-]+", parser_for(command).format_help())) - {"--help"} for command in COMMANDS}
# These need GPUs or a cluster, so their flags are only parsed. Other tests run such commands on stand-ins.
ONLY_PARSED = ("kernlane slurm", "--devices cuda", "--compile-only", "--memory 31GiB")


def blocks(language, text=None):
    return re.findall(rf"^```{language}\n(.*?)^```", text or "".join(PAGES.values()), re.MULTILINE | re.DOTALL)


def files_on(page):
    """The code blocks whose first line is a comment with their path."""
    found = (re.match(r"(?:#|//) ([\w/]+\.\w+)\n", code) for code in blocks("(?:python|cpp|cmake)", PAGES[page]))
    return {match[1]: match.string for match in found if match}


def keys(settings):
    for name, value in vars(settings).items():
        if name not in ("devices", "capabilities"):
            yield from (f"{name}.{key}" for key in keys(value)) if dataclasses.is_dataclass(value) else [name]


def fields(*kinds):
    return {name for kind in kinds for name in get_type_hints(kind)}


def first_cells(heading):
    """The names in the first column of the reference's tables under `heading`."""
    section = REFERENCE.partition(f"# {heading}\n")[2].partition("\n#")[0]
    return {
        name for cell in re.findall(r"^\| (.*?) \|", section, re.MULTILINE) for name in re.findall(r"`([\w.-]+)", cell)
    }


def test_the_reference_has_what_exists_and_nothing_else():
    tables = {"devices.POOL": DeclaredDevices, "capabilities.NAME": CapabilitySettings}
    nested = {f"{table}.{name}" for table, kind in tables.items() for name in fields(kind)}
    settings = {f"devices.POOL{name}" if name[0] == "." else name for name in first_cells("Settings")}
    assert settings == {*keys(Settings()), *nested}
    assert first_cells("kernlane run") == FLAGS["run"]
    assert first_cells("kernlane bench") == FLAGS["bench"]
    others = re.findall(r"^\| `kernlane (\w+)(.*?)`", REFERENCE, re.MULTILINE)
    documented = {command: set(re.findall(r"--[a-z-]+", usage)) for command, usage in others}
    assert documented == {command: FLAGS[command] for command in COMMANDS.keys() - {"run", "bench"}}
    assert first_cells("results.json, version 1") == {"version", "skip_reasons", *fields(Results, Verdict)}
    assert first_cells("bench.json, version 1") == {"version", *fields(Comparison)}
    assert set(map(int, re.findall(r"^\| (\d+) \|", REFERENCE, re.MULTILINE))) == set(ExitCode)
    assert [name for name in (*fields(Benchmark), *(o.value for o in Outcome)) if f"`{name}`" not in REFERENCE] == []
    assert [each for each in Finding if f"`{each.value}`" not in PAGES[REPOSITORY / "docs/speed.md"]] == []
    source = "".join(path.read_text() for path in (REPOSITORY / "src/kernlane").rglob("*.py"))
    assert [name for name in first_cells("Variables") if f'"{name}"' not in source] == []


def test_every_command_in_the_prose_has_the_flags_that_it_is_given():
    for command, words in re.findall(r"`kernlane (\w+)([^`]*)`", "".join(PAGES.values())):
        assert set(re.findall(r"--[a-z-]+", words.partition("-- ")[0])) <= FLAGS[command], words


def test_the_architecture_page_names_files_that_exist():
    named = re.findall(r"`([\w/]+(?:\.py|\.c|/))`", PAGES[REPOSITORY / "docs/architecture.md"])
    assert len(named) > 50
    assert [name for name in named if not any((home / name).exists() for home in (SOURCE, REPOSITORY))] == []


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            headings = re.findall(r"^#+ (.*)", PAGES.get(path.resolve(), ""), re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
            assert not anchor or anchor in anchors, f"{page.name} links to {target}#{anchor}"


def test_the_readme_lists_every_page():
    index = PAGES[README].partition("## Manual")[2]
    assert [page.name for page in PAGES if page != README and f"({page.relative_to(REPOSITORY)})" not in index] == []


def test_the_settings_load_and_the_code_compiles(tmp_path):
    for settings in blocks("toml"):
        (tmp_path / "pyproject.toml").write_text(settings)
        assert project_at(tmp_path).settings != Settings()
    assert all(yaml.safe_load(text).keys() & {"version", "stages"} for text in blocks("yaml"))
    assert all(compile(re.sub(r"^@.*\n\Z", "", code, flags=re.M), "docs", "exec") for code in blocks("python"))


def test_the_lanes_are_accepted(project):
    lanes = [line for code in blocks("python") for line in code.splitlines() if re.match(r"(bench_)?lane\(", line)]
    renamed = (line.replace('("', f'("{number}-', 1) for number, line in enumerate(lanes))
    project.write(noxfile="\n".join(["from kernlane.nox import *", *renamed]))
    # Other Pythons and packages are not here to run with.
    plain = [f"{number}-" for number, line in enumerate(lanes) if not re.search("python=|requirements=", line)]
    jobs = json.loads(project.start("matrix").finish().expect(0).output)["include"]
    sessions = sorted({job["session"] for job in jobs if job["session"].startswith(tuple(plain))})
    run = project.start_module("nox", "--no-venv", "--install-only", "-s", *sessions).finish().expect(0)
    assert run.output.count("was successful") == len(sessions) >= len(plain) > 3


def test_the_first_example_of_writing_tests_passes(project):
    project.write(test_a=blocks("python", PAGES[REPOSITORY / "docs/writing.md"])[0])
    assert list(project.run("--size", "small", "--manual", "include").expect(0).outcomes.values()) == ["passed"] * 3


def commands(text):
    lines = (line.partition("  #")[0].strip() for block in blocks("sh", text) for line in block.splitlines())
    return [line for line in lines if re.match(r"(for .* do )?kernlane |nox -s (examples|coverage)", line)]


def test_every_command_in_a_block_has_the_flags_that_it_is_given():
    """The small size runs only the README's commands."""
    lines = [*commands("".join(PAGES.values())), *blocks("yaml")]
    for command, words in re.findall(r"kernlane (\w+)(.*)", "\n".join(lines)):
        known = FLAGS[command] | (FLAGS["run"] if command == "repro" else set())
        assert set(re.findall(r"--[a-z-]+", words.partition("-- ")[0])) <= known, words


def shell_in(project):
    """Gives a function that runs a line, in which `kernlane` and `nox` are this Python's and install nothing."""
    programs = project.root.parent / "bin"
    programs.mkdir()
    for name, words in {"kernlane": "kernlane", "nox": "nox --no-venv"}.items():
        (programs / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" -m {words} "$@"')
        (programs / name).chmod(0o755)
    env = {**project.env, "PATH": f"{programs}:{project.env['PATH']}", "GIT_CONFIG_GLOBAL": os.devnull}
    env |= {"GIT_AUTHOR_NAME": "Tests", "GIT_COMMITTER_NAME": "Tests", "EMAIL": "tests@localhost"}

    def run(line, code=0):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(["bash", "-ec", line], cwd=project.root, env=env, text=True, **streams)
        assert done.returncode == code, f"{line}\n{done.stdout}"
        return done.stdout

    return run


@pytest.mark.skipif(kernlane.size() == "small", reason="the small size runs only the README's commands")
def test_the_tutorial_prints_what_it_shows(project):
    (project.root / "pyproject.toml").unlink()
    project.write(files_on(TUTORIAL))
    run = shell_in(project)
    _installing, *steps = blocks("sh", PAGES[TUTORIAL])
    for step, shown in zip(steps, blocks("text", PAGES[TUTORIAL]), strict=True):
        output = "".join(run(line, int(line.endswith("# exits 1"))) for line in step.splitlines())
        steady = re.findall(r"^kernlane: (?:look first|to reproduce|wrote|chosen|coverage: Python).*", shown, re.M)
        assert [line for line in steady if line not in output] == [], output


RUN_AT_THIS_SIZE = [page for page in PAGES if page != TUTORIAL] if kernlane.size() == "full" else [README]


@pytest.mark.parametrize("page", [page for page in RUN_AT_THIS_SIZE if commands(PAGES[page])], ids=lambda p: p.stem)
def test_the_commands_run(project, page):
    test = "import lib\ndef test_tile(): assert lib.COST"
    project.write(
        dict.fromkeys(("tests/test_gemm.py", "examples/gemm/test_a.py", "examples/normalization/test_b.py"), test)
    )
    project.write(TIMED, noxfile='from kernlane.nox import lane\nlane("examples", paths=["examples"])')
    if page.stem == "multi-process":
        pytest.importorskip("torch")
        project.write(files_on(page))
    if page.stem == "sanitizers":  # It needs native code.
        project.write(files_on(TUTORIAL))
    if page.stem == "adopting":  # Its lanes are those that `init` writes.
        (project.root / "noxfile.py").unlink()
    run = shell_in(project)
    project.configure('[tool.kernlane.coverage]\nsources = ["src"]')
    project.commit()
    project.git("update-ref", "refs/remotes/origin/main", "HEAD")
    # What the pages take to have happened before.
    earlier = {
        "reports": ["kernlane run", "cp .kernlane/out/default/results.json ."],
        "coverage": ["cd .kernlane/out && cp -r default unit && cp -r default examples"],
    }.get(page.stem, [])
    lines = commands(PAGES[page])
    position = 2 * (page.stem == "coverage")
    for line in (*lines[:position], *earlier, *lines[position:]):
        if any(phrase in line for phrase in ONLY_PARSED):
            _, command, *words = shlex.split(line)
            parser_for(command).parse(split_at_dashes(words)[0])
        else:
            run(line)
