"""The cache of nvcc's and ptxas's output, with the real compilers."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import needs
from kernlane._caching import routing, wrapper
from kernlane._caching.command import understand
from kernlane._caching.inputs import Digests, key_of
from kernlane._caching.store import Entry, Store

SOURCE = '#include "factor.h"\n__global__ void scale(float* x) { x[0] *= FACTOR; int unused; }\n'
PTX = ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry kernel() { ret; }\n"


@pytest.mark.parametrize(
    ("command", "is_kept"),
    [
        ("nvcc --cubin -O3 -o out a.cu", True),
        ("/opt/bin/nvcc -ccbin=g++ -fatbin a.cu -I . --output-file out", True),
        ("nvcc -ccbin g++ -ptx a.cu -o b.cu", True),
        ("ptxas -v --opt-level 0 a.ptx -o out", True),
        ("nvcc -c a.cu -o out", False),
        ("nvcc --shared a.cu -o out", False),
        ("nvcc --cubin a.cu", False),
        ("nvcc --cubin a.cu -o -", False),
        ("nvcc --cubin a.cu b.cu -o out", False),
        ("nvcc --cubin missing.cu -o out", False),
        ("nvcc --cubin a.cu -o out --keep", False),
        ("nvcc --cubin a.cu -o out -MD -MF deps", False),
        ("nvcc --cubin a.cu -o out -Xcompiler=-MMD", False),
        ("nvcc --cubin a.cu -o out --options-file flags", False),
        ("nvcc --cubin a.cu -o out -Xptxas=-v,--apply-controls=b.cu", False),
        ("ptxas --version", False),
        ("gcc --cubin a.cu -o out", False),
    ],
)
def test_which_commands_are_kept(tmp_path, command, is_kept):
    for name in ("a.cu", "b.cu", "a.ptx", "g++"):
        (tmp_path / name).touch()
    assert bool(understand(command.split(), str(tmp_path))) is is_kept


def test_trimming_keeps_what_was_used_last(tmp_path):
    store, now = Store(str(tmp_path)), time.time()
    for age, key in enumerate("abcd"):
        store.write(key, Entry(os.urandom(1000)))
        os.utime(tmp_path / key, (now - 100 - age,) * 2)
    for name, age in (("e.1.draft", 0), ("f.2.draft", 10**4)):
        (tmp_path / name).write_bytes(b"x" * 5000)
        os.utime(tmp_path / name, (now - age,) * 2)
    store.read("d")
    store.trim(2500, now)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a", "d", "e.1.draft"]


class Compilers:
    """Scripts in front of the real compilers count the compiles."""

    def __init__(self, home):
        self.home, self.cache, self.calls = home, home / "cache", 0
        for name in ("nvcc", "ptxas"):
            count = f'case "$*" in *--dryrun*|*--version*) ;; *) echo >>"{home}/count";; esac'
            (home / name).write_text(f'#!/bin/sh\n{count}\nexec {shutil.which(name)} "$@"\n')
            (home / name).chmod(0o755)
        (home / "count").touch()
        for folder in ("first", "second place"):
            (home / folder).mkdir()
        (home / "second place/factor.h").write_text("#define FACTOR 2\n")

    @property
    def count(self):
        return len((self.home / "count").read_text())

    def run(self, program, name, source, *options, **env):
        """As a JIT does, in a new temporary folder."""
        self.calls += 1
        (folder := self.home / f"tmp/{self.calls}-{time.monotonic_ns()}").mkdir(parents=True)
        (folder / name).write_text(source)
        command = [sys.executable, "-I", "-S", wrapper.__file__, self.cache, self.home / "locks", self.home / program]
        done = subprocess.run(
            [*command, "-arch=sm_80", *options, folder / name, "-o", folder / "out"],
            capture_output=True,
            text=True,
            env={**os.environ, "TMPDIR": str(self.home / "tmp"), **env},
        )
        assert {file.name for file in folder.iterdir()} <= {name, "out"}
        return done, (folder / "out").read_bytes() if (folder / "out").exists() else None

    def nvcc(self, *options, source=SOURCE, **env):
        return self.run(
            "nvcc", "a.cu", source, "--ptx", f"-I{self.home}/first", "-I", self.home / "second place", *options, **env
        )

    def ptxas(self, *options, source=PTX):
        return self.run("ptxas", "a.ptx", source, "-v", *options)


@pytest.fixture
def compilers(tmp_path):
    return Compilers(tmp_path)


@needs("nvcc")
@pytest.mark.not_quick
def test_nvcc_runs_again_only_for_other_input(compilers):
    (first, output), (second, same) = compilers.nvcc(), compilers.nvcc()
    assert (compilers.count, same, second.stderr) == (1, output, first.stderr)
    assert '"unused" was declared' in second.stderr

    (compilers.home / "second place/factor.h").write_text("#define FACTOR 3\n")
    assert b"0f40400000" in compilers.nvcc()[1]
    (compilers.home / "first/factor.h").write_text("#define FACTOR 5\n")
    assert b"0f40A00000" in compilers.nvcc()[1]
    assert b".ftz" in compilers.nvcc("--use_fast_math")[1]
    assert b".ftz" in compilers.nvcc(NVCC_APPEND_FLAGS="--ftz=true")[1]
    assert b"other" in compilers.nvcc(source=SOURCE.replace("scale", "other"))[1]
    assert b".ftz" not in compilers.nvcc()[1]
    assert compilers.count == 6


@needs("nvcc")
@pytest.mark.not_quick
@pytest.mark.parametrize("host", [pytest.param(name, marks=needs(name)) for name in ("g++", "clang++")])
def test_listing_the_headers_takes_no_pass_of_its_own(compilers, host):
    (counting := compilers.home / host).write_text(
        f'#!/bin/sh\ncase "$*" in *a.cu*) echo >>"{compilers.home}/passes";; esac\nexec {shutil.which(host)} "$@"\n'
    )
    counting.chmod(0o755)
    assert compilers.nvcc(f"-ccbin={counting}")[1] == compilers.nvcc(f"-ccbin={counting}")[1]
    assert (compilers.home / "passes").read_text() == "\n"
    (compilers.home / "second place/factor.h").write_text("#define FACTOR 3\n")
    assert b"0f40400000" in compilers.nvcc(f"-ccbin={counting}")[1]


def test_a_toolkit_that_has_its_front_end_on_the_path(tmp_path):
    """As CUDA 12.4's dry run has it."""
    (tmp_path / "a.cu").touch()
    command, digests = understand(["nvcc", "--ptx", "a.cu", "-o", "out"], str(tmp_path)), Digests(Store(str(tmp_path)))
    steps = [f"#$ _HERE_={tmp_path}/bin", f"#$ PATH={tmp_path}"]
    keys = [key_of(command, steps, digests)]
    for release in ("one", "another"):
        (tmp_path / "cicc").write_text(release)
        (tmp_path / "cicc").chmod(0o755)
        keys.append(key_of(command, steps, digests))
    assert (keys[0], len(set(keys))) == (None, 3)


@needs("nvcc")
@pytest.mark.not_quick
def test_the_wrappers_bytecode_goes_where_the_user_keeps_it(tmp_path):
    (tmp_path / "a.cu").write_text("__global__ void kernel() {}")
    described = routing.describe(tmp_path / "cache", tmp_path / "locks", tmp_path)
    program = f"import subprocess, {routing.__name__} as routing; routing.inherit({described!r});"
    program += "subprocess.run(['nvcc', '--ptx', 'a.cu', '-o', 'a.ptx'], check=True)"
    env = {**os.environ, "PYTHONPYCACHEPREFIX": str(tmp_path / "kept")}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=env, check=True)
    assert list(tmp_path.glob("kept/**/_caching/store.*.pyc"))


@needs("nvcc")
@pytest.mark.not_quick
@pytest.mark.parametrize("folder", ["with space", "a(b)"])
def test_a_folder_that_a_shell_would_misread(tmp_path, folder):
    (home := tmp_path / folder).mkdir()
    compilers = Compilers(home)
    (done, output), (_, again) = compilers.nvcc(), compilers.nvcc()
    assert (done.returncode, again, compilers.count) == (0, output, 1)


@needs("nvcc")
@pytest.mark.not_quick
@pytest.mark.parametrize("edited", ["old.h", "new.h"])
def test_a_header_that_only_one_architecture_reads_counts(compilers, edited):
    source = '#if __CUDA_ARCH__ < 900\n#include "old.h"\n#else\n#include "new.h"\n#endif\n'
    options = ("--fatbin", "-gencode=arch=compute_90,code=sm_90", f"-I{compilers.home}/first")
    for name in ("old.h", "new.h"):
        (compilers.home / "first" / name).write_text("__global__ void before() {}\n")
    outputs = [compilers.run("nvcc", "a.cu", source, *options)[1] for _ in range(2)]
    (compilers.home / "first" / edited).write_text("__global__ void after() {}\n")
    assert compilers.run("nvcc", "a.cu", source, *options)[1] != outputs[0] == outputs[1]
    assert compilers.count == 2


@needs("ptxas")
@pytest.mark.not_quick
def test_ptxas_runs_once_for_all_who_ask_at_a_time(compilers):
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda _: compilers.ptxas(), range(4)))
    assert (compilers.count, len({(done.stderr, output) for done, output in results})) == (1, 1)
    assert "registers" in results[0][0].stderr
    (compilers.home / "ptxas").write_text((compilers.home / "ptxas").read_text() + "# Another release.\n")
    assert compilers.ptxas()[1]
    assert compilers.count == 2


@needs("ptxas")
@pytest.mark.not_quick
def test_neither_a_failure_nor_a_damaged_entry_is_replayed(compilers):
    for count in (1, 2):
        done, output = compilers.ptxas(source=PTX.replace("ret", "nonsense"))
        assert (done.returncode, output, compilers.count) == (255, None, count)
        assert "nonsense" in done.stderr
    _, whole = compilers.ptxas()
    for damage in (lambda data: b"", lambda data: data[:-9], lambda data: data[:60] + b"\1\2" + data[62:]):
        for entry in compilers.cache.iterdir():
            entry.write_bytes(damage(entry.read_bytes()))
        before = compilers.count
        assert (compilers.ptxas()[1], compilers.ptxas()[1], compilers.count) == (whole, whole, before + 1)


@needs("ptxas")
@pytest.mark.not_quick
def test_a_cache_that_cannot_be_written_costs_a_warning(compilers):
    (compilers.home / "file").touch()
    compilers.cache = compilers.home / "file/cache"
    done, output = compilers.ptxas()
    assert (done.returncode, bool(output)) == (0, True)
    assert "is not kept" in done.stderr


JIT = f"""
    import os, subprocess, tempfile

    def build():
        with tempfile.TemporaryDirectory() as folder:
            open(f"{{folder}}/a.ptx", "w").write({PTX!r} + "// Worth keeping.\\n" * 4000)
            command = [os.environ["PTXAS"], "-arch=sm_80", "a.ptx", "-o", "out"]
            assert subprocess.run(command, cwd=folder, check=True).args == command
            return open(f"{{folder}}/out", "rb").read()
"""


@needs("ptxas")
def test_a_suites_own_script_sees_every_call(project, compilers):
    project.write(
        jit=JIT,
        test_a=f"""
        import shutil, jit
        def test_written_now(tmp_path, monkeypatch):
            monkeypatch.setenv("PTXAS", str(shutil.copy2("{compilers.home}/ptxas", tmp_path)))
            assert jit.build() == jit.build()
        def test_in_the_project(monkeypatch):
            monkeypatch.setenv("PTXAS", "{project.root}/ptxas")
            assert jit.build() == jit.build()
        """,
    )
    shutil.copy2(compilers.home / "ptxas", project.root)
    project.run().expect(0)
    assert compilers.count == 4


@needs("ptxas")
def test_a_second_coverage_run_compiles_nothing_and_has_the_same_lines(project, compilers):
    project.env["PTXAS"] = str(compilers.home / "ptxas")
    project.write(
        jit=JIT,
        test_a="""
        import pytest, jit
        def test_a(): assert jit.build().startswith(b"\\x7fELF")
        def test_missing(monkeypatch):
            monkeypatch.setenv("PTXAS", "/no/such/ptxas")
            with pytest.raises(FileNotFoundError): jit.build()
        """,
        test_other="def test_other(): pass",
    )
    project.commit()
    first, second = (project.run("--coverage").expect(0).covered for _ in range(2))
    assert (compilers.count, second) == (1, first)
    project.write(test_other="def test_changed(): pass")
    assert set(project.run("--changed", "HEAD").expect(0).tests) == {"test_changed"}

    project.write({"pyproject.toml": '[tool.kernlane.compile]\ncache_size = "0B"'})
    project.run().expect(0)
    assert (compilers.count, list((project.root / ".kernlane/compilers").iterdir())) == (2, [])


OWN_JIT = {
    "tilelang/__init__.py": "",
    "tilelang/lower.py": "PASSES = 1",
    "src/templates/gemm.h": "// One.",
    "tests/test_a.py": """
        import os
        from signal_box import tell
        def test_a():
            assert os.environ["TILELANG_KERNEL_CACHE_USE_LIB_STAMP"] == "1"
            tell("cache", os.environ["TILELANG_CACHE_DIR"])
    """,
    "pyproject.toml": '[tool.kernlane.build]\nbackend = "none"\n[tool.pytest.ini_options]\npythonpath = ["."]',
}


def test_a_project_that_is_the_jit_gets_a_cache_for_each_state_of_its_compiler(project):
    project.env["TILELANG_CACHE_DIR"] = str(home := project.root.parent / "their cache")
    (home / "kernlane-notes").mkdir(parents=True)

    def cache_after(change):
        project.write(change)
        project.run().expect(0)
        return (project.root / "signals/cache").read_text()

    first = cache_after(OWN_JIT)
    assert cache_after({**OWN_JIT, "README.md": "", "tests/test_b.py": ""}) == first
    later = [cache_after({"tilelang/lower.py": "PASSES = 2"}), cache_after({"src/templates/gemm.h": "// Two."})]
    assert first not in later
    assert set(map(str, home.iterdir())) == {*later, str(home / "kernlane-notes")}
    assert len(set(later)) == 2


@needs("cc")
def test_a_rebuild_gives_a_declared_jit_a_new_cache(project):
    settings = """
        [tool.kernlane.build]
        command = ["cc", "-shared", "-fPIC", "lower.c", "-o", "myjit/liblower.so"]
        [tool.kernlane.coverage]
        jit_caches = ["MYJIT_CACHE"]
    """
    test = "import os, signal_box\ndef test_a(): signal_box.log(os.environ['MYJIT_CACHE'])"
    project.write({"pyproject.toml": settings, "myjit/__init__.py": ""}, test_a=test)
    for passes in (1, 1, 2):
        project.write({"lower.c": f"int passes = {passes};"})
        project.run().expect(0)
    first, same, rebuilt = (project.root / "signals/log").read_text().splitlines()
    assert first == same != rebuilt
