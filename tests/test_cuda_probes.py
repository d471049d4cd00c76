"""Where probes go in CUDA C++. The copy with probes is compiled for the host and run, so no GPU is needed."""

import ctypes
import subprocess
from textwrap import dedent

import pytest

from harness import needs
from kernlane._kernels.cuda.copies import ProbedCopies, write_copies
from kernlane._kernels.cuda.project import cuda_files
from kernlane._kernels.cuda.source import parse_cuda

AS_FOR_A_DEVICE = ["-D__CUDA_ARCH__=900", "-D__device__=", "-D__global__=", "-D__host__=", "-D__forceinline__=inline"]

# Each is called with n = 2. Every statement says what becomes of it.
SAMPLES = {
    "branches and loops": """
        extern "C" __global__ void kernel(int n) {
            int sum = 0;  // ran
            if (n > 5) {  // ran
                sum = 1;  // compiled
            } else if (n > 1) {  // ran
                sum = 2;  // ran
            } else {
                sum = 3;  // compiled
            }
            for (int i = n; i < 2; i++) {  // ran
                sum += i;  // compiled
            }
            do {  // ran
                sum++;  // ran
            } while (sum < 0);
        }
    """,
    "no braces": """
        extern "C" __global__ void kernel(int n) {
            int sum = 0;  // ran
            if (n > 0)  // ran
                if (n > 5)  // ran
                    sum = 1;  // compiled
                else
                    sum = 2;  // ran
            for (int i = 0; i < n; i++)  // ran
                #pragma GCC unroll 2
                for (int j = n; j < 2; j++)  // ran
                    sum++;  // compiled
        }
    """,
    "jumps": """
        #define leave_if(condition) if (condition) return
        __device__ void by_a_macro(int n) {
            leave_if(n == 2);  // ran
            n++;  // compiled
        }
        extern "C" __global__ void kernel(int n) {
            by_a_macro(n);  // ran
            while (true) {  // ran
                if (n == 2)  // ran
                    break;  // ran
                n++;  // compiled
            }
            switch (n) {  // ran
                case 1:
                    n = 7;  // compiled
                case 2:
                    n = 2;  // ran
                    break;  // ran
                default:
                    n = 9;  // compiled
            }
            if (n == 2) { return; }  // ran
            n = 0;  // compiled
        }
    """,
    "templates and the preprocessor": """
        #define HELPER static inline __device__
        struct Traits { struct Tile { void load() {} }; };
        template <typename T, bool Fast> HELPER int pick(int n) {
            constexpr int width = [] { return 4; }();
            typename T::Tile().load();  // ran
            if constexpr (Fast) {  // ran
                return width;  // ran
            } else {
                return n;  // unreached
            }
        }
        template <int N> __device__ int unused() {
            return N;  // unreached
        }
        __device__ constexpr int twice(int n) { return 2 * n; }
        extern "C" __global__ void kernel(int n) {
            char text[twice(4)] = "} // {";  // ran
        #if __CUDA_ARCH__ >= 1000
            n = 1;  // unreached
        #else
            n = pick<Traits, true>(n);  // ran
        #endif
            auto never = [&] {  // ran
                n = 0;  // compiled
            };
            if (n > 9) never();  // ran
        }
    """,
}


def marks_in(text):
    ends = ((number, line.rpartition("  // ")[2]) for number, line in enumerate(text.splitlines(), 1))
    return {number: end for number, end in ends if end in ("ran", "compiled", "unreached")}


def states_after_a_run(folder, text):
    (root := folder / 'a "project"').mkdir()
    (root / "a.cu").write_bytes(text)
    write_copies(folder / "copies", root, files := cuda_files(root, ["a.cu"]))
    copies, library = ProbedCopies(folder / "copies"), folder / "a.so"
    options = ["-std=c++17", "-shared", "-fPIC", "-fno-gnu-unique", "-w", *AS_FOR_A_DEVICE, "-x", "c++"]
    subprocess.run(["g++", *options, copies.of(root / "a.cu"), "-o", library], check=True)
    (loaded := ctypes.CDLL(str(library))).kernel(2)
    states = {line: "unreached" for each in files["a.cu"].functions for probe in each.probes for line in probe.lines}
    for name, [(_, lines)] in copies.probes_in(library.read_bytes()).items():
        state = "ran" if ctypes.c_ubyte.in_dll(loaded, name).value else "compiled"
        states |= {line: state for line in lines if states[line] != "ran"}
    return states


@needs("g++")
@pytest.mark.not_quick
@pytest.mark.parametrize("sample", SAMPLES)
def test_exactly_the_lines_that_ran(tmp_path, sample):
    text = dedent(SAMPLES[sample])
    assert states_after_a_run(tmp_path, text.encode()) == marks_in(text)


@needs("g++")
@pytest.mark.not_quick
def test_a_file_as_windows_saves_it(tmp_path):
    text = dedent(SAMPLES["no braces"])
    saved = b"\xef\xbb\xbf// caf\xe9" + text.replace("\n", "\r\n").encode()
    assert states_after_a_run(tmp_path, saved) == marks_in(text)


def test_a_function_that_a_macro_garbles_gets_no_probes():
    file = parse_cuda(b"__global__ void odd() {\n  EACH(i, 4) x[i] = 0 END\n}\n__global__ void plain() { f(); }")
    assert sorted((each.name, each.is_understood, len(each.probes)) for each in file.functions) == [
        ("odd", False, 0),
        ("plain", True, 1),
    ]


def test_host_code_is_told_apart():
    assert not parse_cuda(b"__global__ void a() { f(); }\nvoid declared();").has_host_code
    file = parse_cuda(b"void launch() {\n  each([] __device__ (int i) { f(i); });\n}")
    assert file.has_host_code
    assert [(each.name, each.line) for each in file.functions] == [("lambda", 2)]


def test_a_binary_from_before_an_edit_claims_no_line(tmp_path):
    names = []
    for number, value in enumerate("12"):
        (tmp_path / "a.cu").write_text(f"__global__ void a() {{ f({value}); }}")
        write_copies(tmp_path / f".copies-{number}", tmp_path, cuda_files(tmp_path, ["a.cu"]))
        copies = ProbedCopies(tmp_path / f".copies-{number}")
        probe = copies.of(tmp_path / "a.cu").read_bytes().rpartition(b"KERNLANE_PROBE(")[2].partition(b")")[0]
        names.append(b"_ZZ14kernlane_probeILy%sEEvvE3ran" % probe)
    assert [len(copies.probes_in(name)) for name in names] == [0, 1]
