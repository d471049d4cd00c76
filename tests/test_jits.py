"""The descriptions of the libraries that compile kernels."""

import os
import subprocess
import sys
import textwrap

import pytest

from kernlane._jits import libraries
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
def test_tritons_warm_up_hashes_its_files_and_imports_nothing():
    script = """
        import sys, triton
        from kernlane._jits.libraries import warm_ups
        before = set(sys.modules)
        dict(warm_ups())["triton"](triton)
        print(triton.runtime.cache.triton_key.cache_info().currsize, *set(sys.modules) - before)
    """
    assert python(script) == ["1"]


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
