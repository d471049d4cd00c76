"""Reading the manifest and the settings as people save them, and ``kernlane check``."""

import unicodedata

import pytest

from kernlane._config.settings import load_project
from kernlane._model.units import parse_bytes
from kernlane._selection.examples import find_examples

EXAMPLE, TEST = "examples/café au lait/run.py", "examples/café au lait/test_run.py"
HEAD = "version: 1\nmappings:\n"
PLAIN = f"{HEAD}  {EXAMPLE}: {TEST}\n"
SETTINGS = '[tool.kernlane]\nmanifest = "ci/m.yaml"\n'
FILES = {"pyproject.toml": SETTINGS, EXAMPLE: "", TEST: "", "ci/m.yaml": PLAIN}


@pytest.fixture
def check(inline):
    inline.write(FILES)

    def check(manifest=None):
        if manifest is not None:
            (inline.root / "ci/m.yaml").write_bytes(manifest.encode() if isinstance(manifest, str) else manifest)
        run = inline.kernlane("check")
        return run.code, run.output

    return check


@pytest.mark.parametrize(
    "manifest",
    [
        PLAIN,
        PLAIN.replace("\n", "\r\n"),
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.rstrip(),
        PLAIN.replace("/", "\\"),
        PLAIN.replace(" examples", " ./examples"),
        unicodedata.normalize("NFD", PLAIN),
        f"# 算子\n---\nmappings:   # all\n\n    # gemm\n    '{EXAMPLE}' :  \"{TEST}\"  # new\nversion: '1'\n...\n",
        f'{HEAD}  "{EXAMPLE}": "{TEST}"\n'.replace("/", "\\\\"),
        f'{{"version": 1, "mappings": {{"{EXAMPLE}": "{TEST}"}}}}',
    ],
)
def test_the_same_manifest_however_it_is_saved(inline, check, manifest):
    assert check(manifest)[0] == 0
    assert find_examples(load_project(inline.root)).tested == {inline.root / EXAMPLE: inline.root / TEST}


BOMB = "version: 1\nmappings:\n  a: &a [x, x]\n" + "".join(
    f"  {name}: &{name} [{', '.join([f'*{before}'] * 9)}]\n"
    for before, name in zip("abcdefghijk", "bcdefghijkl", strict=True)
)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ("", ":1: a manifest begins with"),
        ("version: 2\nmappings:\n", ":1: the version is '2'"),
        ("mappings:\n", "lacks `version:`"),
        ("version: 1\nmapping:\n", ":2: 'mapping' is not a key of a manifest. Did you mean 'mappings'?"),
        (f"{HEAD}a.py: b.py\n", ":3: 'a.py' is not a key"),
        (f"{HEAD}  a.py:b.py\n", ":3: mappings must hold lines"),
        (
            f"{HEAD}\ta.py: b.py\n",
            ":3: this is not YAML: found character that cannot start any token. Indent with spaces",
        ),
        (
            f'{HEAD}  "examples\\gemm.py": b.py\n',
            ":3: this is not YAML: found unknown escape character. Write paths with /",
        ),
        (f'{HEAD}  a.py: "examples\\test_a.py"\n', ":3: 'examples\\test_a.py' has a control character"),
        (f"{HEAD}  - a.py\n", ":3: one path or value belongs here"),
        (f"{PLAIN}---\n{PLAIN}", ":4: a second YAML document"),
        (f"{PLAIN}mappings:\n", ":4: mappings is given twice"),
        (PLAIN.encode("latin-1"), ":3: this is not text"),
        pytest.param(BOMB, ":3: one path or value belongs here", id="alias bomb"),
        pytest.param(f"{HEAD}  a: {'[' * 10**6}", ":3: ", id="deep"),
        pytest.param("#" * 2**23 + "\n", " is over 8 MiB", id="large"),
    ],
)
def test_what_is_unclear_is_refused_with_its_place(check, manifest, message):
    code, output = check(manifest)
    assert (code, "ci/m.yaml" in output, message in output) == (4, True, True), output


@pytest.mark.parametrize(
    ("entries", "files", "message"),
    [
        ("  examples/gone.py: examples/test_gone.py", [], "m.yaml:4: the entry is stale"),
        (
            f"  ./{EXAMPLE}: other.py",
            [],
            "m.yaml:4: examples/café au lait/run.py is a duplicate of the entry on line 3",
        ),
        ("  ../a.py: b.py", [], "m.yaml:4: ../a.py is outside the project"),
        ("  examples/a.py: /etc/b.py", [], "m.yaml:4: /etc/b.py is outside"),
        ("  C:\\a.py: b.py", [], "m.yaml:4: C:/a.py is outside"),
        ("  out/a.py: b.py", [], "m.yaml:4: out/a.py is outside"),
        ("  examples/a.cu:", ["examples/a.cu"], "a.cu has no test, and is not a .py or .sh script"),
        ("", ["examples/a/lost.py"], "examples/a/lost.py: nothing runs this example"),
        ("", ["examples/a/lost.sh"], "examples/a/lost.sh: nothing runs this example"),
        ("", ["examples/a/test_lost.py"], "examples/a/test_lost.py: no entry of the manifest names this test"),
    ],
)
def test_each_problem_fails_the_check(inline, check, entries, files, message):
    inline.write(dict.fromkeys(files, ""))
    (inline.root / "out").symlink_to(inline.root.parent)
    code, output = check(f"{PLAIN}{entries}\n")
    assert (code, message in output, "found 1 problem" in output) == (12, True, True), output


def test_a_run_refuses_a_duplicate(project):
    project.write({**FILES, "ci/m.yaml": f"{PLAIN}  {EXAMPLE}: other.py\n"})
    project.run().expect(4, "is a duplicate")


def test_helpers_scripts_and_ignored_files_are_accounted_for(inline, check):
    inline.configure("[tool.kernlane.scripts]\npaths = ['.\\examples\\b\\go.sh']\nignore = ['examples/*/bench_*.py']")
    inline.write({EXAMPLE: "from util.tiles import x\nimport os, shapes", "examples/b/go.sh": "python inner.py"})
    names = ("util/tiles.py", "café au lait/shapes.py", "b/inner.py", "b/bench_a.py", "b/conftest.py", "b/data.txt")
    inline.write({f"examples/{name}": "" for name in names} | {"tests/test_run.py": ""})
    code, output = check()
    assert (code, "a test for 1 example, and 1 script will run" in output) == (0, True), output
    assert f"warning: {TEST} and tests/test_run.py have the same name" in output
    assert not (inline.root / ".kernlane").exists()


@pytest.mark.parametrize(
    "settings",
    [
        SETTINGS.replace("\n", "\r\n").encode("utf-8-sig"),
        b"[tool.kernlane]  # ours\nmanifest = '.\\ci\\m.yaml'\nexamples = './examples/'\n",
    ],
)
def test_the_same_settings_however_they_are_saved(inline, check, settings):
    before = load_project(inline.root).settings
    (inline.root / "pyproject.toml").write_bytes(settings)
    assert (load_project(inline.root).settings, check()[0]) == (before, 0)


@pytest.mark.parametrize(
    ("settings", "code", "message"),
    [
        ('examples = "a\\tests"', 4, "pyproject.toml:3: tool.kernlane.examples is not a path"),
        ('examples = "a\\gemm"', 4, "Write paths with /"),
        ("sizes.scale = 2", 4, "pyproject.toml:3: tool.kernlane.sizes.scale is 2, but must be a number above 0"),
        ("scripts.success = ''", 4, "must be some text"),
        ("scripts.paths = ['examples/none*.py']", 12, "examples/none*.py is stale"),
        ("scripts.paths = ['../*.py']", 12, "../*.py is outside the project"),
        pytest.param(f"a = {'[' * 10**5}", 4, "nests its values", id="deep"),
        pytest.param("#" * 2**20, 4, "is over 1 MiB", id="large"),
    ],
)
def test_bad_settings(inline, check, settings, code, message):
    inline.configure(settings)
    actual, output = check()
    assert (actual, message in output) == (code, True), output


def test_the_same_memory_however_it_is_written():
    assert {parse_bytes(text, "") for text in ("31GiB", "31 gib", "31744MiB")} == {31 * 2**30}
