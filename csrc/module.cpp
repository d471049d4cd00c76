// The Python face of the extension. src/refkernels/_native.pyi mirrors it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include "cpu/operators.h"
#include "launcher/function.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace refkernels;

namespace {

// `out` is never converted: the result would land in a temporary copy.
template <typename Operator, typename... Inputs>
void def_operator(nb::module_& module, const char* name, Operator function, Inputs... inputs) {
  module.def(name, function, "out"_a.noconvert(), inputs..., nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace

NB_MODULE(_native, module) {
  // Loaded kernels are kept for the life of the process, and Python need not free them before it exits. NB_DOMAIN
  // keeps this setting from other extensions.
  nb::set_leak_warnings(false);

  def_operator(module, "add", cpu::add, "a"_a, "b"_a);
  def_operator(module, "attention", cpu::attention, "q"_a, "k"_a, "v"_a, "causal"_a);
  def_operator(module, "dequantize_gemm", cpu::dequantize_gemm, "a"_a, "packed"_a, "scales"_a);
  def_operator(module, "gemm", cpu::gemm, "a"_a, "b"_a);
  def_operator(module, "layer_norm", cpu::layer_norm, "x"_a, "weight"_a, "bias"_a, "eps"_a);
  def_operator(module, "rms_norm", cpu::rms_norm, "x"_a, "weight"_a, "eps"_a);
  def_operator(module, "rope", cpu::rope, "x"_a, "cos"_a, "sin"_a);
  def_operator(module, "silu_mul", cpu::silu_mul, "gate"_a, "up"_a);
  def_operator(module, "sparse_attention", cpu::sparse_attention, "q"_a, "k"_a, "v"_a, "indices"_a);
  def_operator(module, "stochastic_round", cpu::stochastic_round, "x"_a, "noise"_a);
  def_operator(module, "tensor_core_gemm", cpu::tensor_core_gemm, "a"_a, "b"_a);

  nb::exception<CudaError>(module, "CudaError", PyExc_RuntimeError);
  nb::class_<Function>(module, "Function")
      .def(nb::init<std::string, const nb::bytes&, int>(), "name"_a, "cubin"_a, "device"_a)
      .def_prop_ro("module", &Function::module)
      .def("launch", &Function::launch, "arguments"_a, "blocks"_a, "threads"_a, "stream"_a, "workspace_bytes"_a);
}
