#include "function.h"

#include <nanobind/ndarray.h>

#include <utility>
#include <vector>

namespace nb = nanobind;

namespace refkernels {
namespace {

// Makes a context current for a scope, leaving the thread on the device that it was on before.
class ContextScope {
 public:
  ContextScope(Handle context, const std::string& kernel) { check(driver().push_context(context), kernel); }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

  // After a good push, a pop can only repeat a sticky error, which the next checked call reports.
  ~ContextScope() {
    Handle popped = nullptr;
    driver().pop_context(&popped);
  }
};

union Parameter {
  Address address;
  int64_t integer;
  float real;
};

Parameter to_parameter(nb::handle argument, int device, const std::string& kernel) {
  Parameter parameter{};
  nb::ndarray<nb::ro, nb::c_contig, nb::device::cuda> tensor;
  if (nb::isinstance<nb::float_>(argument)) {
    parameter.real = static_cast<float>(nb::cast<double>(argument));
  } else if (nb::isinstance<nb::int_>(argument)) {
    parameter.integer = nb::cast<int64_t>(argument);
  } else if (nb::try_cast(argument, tensor, /*convert=*/false) && tensor.device_id() == device) {
    parameter.address = reinterpret_cast<Address>(tensor.data());
  } else {
    const std::string expected = "an int, a float or a contiguous tensor on cuda:" + std::to_string(device);
    throw nb::type_error((kernel + ": each argument must be " + expected).c_str());
  }
  return parameter;
}

}  // namespace

Function::Function(std::string name, const nb::bytes& cubin, int device) : name_(std::move(name)), device_(device) {
  int driver_device = 0;
  check(driver().init(0), name_);
  check(driver().get_device(&driver_device, device), name_);
  check(driver().retain_primary_context(&context_, driver_device), name_);

  const ContextScope scope(context_, name_);
  check(driver().load_module(&module_, cubin.c_str()), name_);
  check(driver().get_function(&function_, module_, name_.c_str()), name_);
}

void Function::launch(const nb::tuple& arguments, unsigned blocks, unsigned threads, uintptr_t stream,
                      size_t workspace_bytes) const {
  std::vector<Parameter> parameters;
  for (nb::handle argument : arguments) parameters.push_back(to_parameter(argument, device_, name_));

  // The driver reads as many pointers as the kernel has parameters, so an unused one at the end does no harm.
  Address workspace = 0;
  std::vector<void*> pointers;
  for (Parameter& parameter : parameters) pointers.push_back(&parameter);
  pointers.push_back(&workspace);

  const nb::gil_scoped_release release;
  const ContextScope scope(context_, name_);
  const Handle queue = reinterpret_cast<Handle>(stream);
  if (workspace_bytes) check(driver().allocate(&workspace, workspace_bytes, queue), name_);
  const Status launched = driver().launch(function_, blocks, 1, 1, threads, 1, 1, 0, queue, pointers.data(), nullptr);
  const Status freed = workspace ? driver().free(workspace, queue) : 0;
  check(launched, name_);
  check(freed, name_);
}

}  // namespace refkernels
