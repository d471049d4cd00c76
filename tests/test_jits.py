"""The descriptions of the libraries that compile kernels."""

import importlib
import os
import subprocess
import sys
import textwrap

import pytest

from kernlane._jits import libraries
from kernlane._jits.constants import SlowConstants
from kernlane._jits.description import Jit
from kernlane._standin.tally import Fact, Tally


def python(script):
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_the_descriptions_import_none_of_their_libraries():
    loaded = python("import sys, kernlane._jits.libraries, kernlane._jits.queries; print(*sys.modules)")
    assert not {"numpy", "torch", "triton", "tilelang", "pytest"} & set(loaded)


@pytest.mark.parametrize(
    ("module", "variable", "read"),
    [
        ("torch", "OMP_NUM_THREADS", True),
        ("torch.nn", "PYTORCH_CUDA_ALLOC_CONF", True),
        ("torch", "TORCH_EXTENSIONS_DIR", False),
        ("torch", "TRITON_INTERPRET", False),
        ("torch", "KMP_DUPLICATE_LIB_OK", False),
        ("numpy", "TORCH_LOGS", False),
        ("triton", "TRITON_INTERPRET", True),
        ("unknown", "TRITON_INTERPRET", True),
        ("unknown", "TVM_HOME", True),
        ("unknown", "PATH", False),
    ],
)
def test_variables_that_are_read_at_import(module, variable, read):
    assert libraries.read_at_import(module, variable) is read


@pytest.mark.not_quick
def test_tritons_hash_of_its_own_files_comes_from_a_helper():
    script = """
        import sys
        from kernlane._jits.constants import SlowConstants
        from kernlane._jits.libraries import JITS
        constants = SlowConstants(JITS)
        print("triton" in sys.modules)
        from triton.runtime import autotuner, cache
        original = cache.triton_key
        constants.install()
        keys = {cache.triton_key(), autotuner.triton_key()}
        print(original.cache_info().currsize, keys == {original()})
    """
    assert python(script) == ["False", "0", "True"]


def test_another_copy_of_the_library_works_its_constant_out_itself(tmp_path, monkeypatch):
    for copy in ("first", "second"):
        (tmp_path / copy).mkdir()
        (tmp_path / copy / "slowjit.py").write_text(f"def key(): return {copy!r}")
    monkeypatch.syspath_prepend(tmp_path / "first")
    constants = SlowConstants([Jit(name="slowjit", slow_constants=(("slowjit", "key"),))])
    monkeypatch.syspath_prepend(tmp_path / "second")
    library = importlib.import_module("slowjit")
    constants.install()
    assert library.key() == "second"


def test_a_fork_that_adopts_the_tally_hears_its_own_children(tmp_path):
    def in_a_fork(check):
        if not (pid := os.fork()):
            try:
                os._exit(0 if check() else 1)
            finally:
                os._exit(2)
        return os.waitpid(pid, 0)[1] == 0

    def worker():
        tally.adopt(str(tmp_path / "worker"))
        tally.add(Fact.KERNEL, "own")
        in_a_fork(lambda: tally.add(Fact.KERNEL, "child's"))
        tally.hear_children()
        return tally[Fact.KERNEL] == ["own", "child's"]

    tally = Tally(str(tmp_path / "template"))
    assert in_a_fork(worker)
    tally.hear_children()
    assert tally[Fact.KERNEL] == []
