// A compiled kernel, loaded on one GPU.
#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "driver.h"

namespace refkernels {

class Function {
 public:
  // Loads the kernel `name` into the device's primary context, the one that torch uses. It is never unloaded, since a
  // launch may still be running when this object dies.
  Function(std::string name, const nanobind::bytes& cubin, int device);

  // Queues the kernel on `stream`. A tensor is passed as a pointer, an int as int64_t and a float as float. If
  // `workspace_bytes` is not zero, a pointer to that much scratch memory is passed last.
  void launch(const nanobind::tuple& arguments, unsigned blocks, unsigned threads, uintptr_t stream,
              size_t workspace_bytes) const;

  // The CUmodule, in which a tool can look the kernel's variables up.
  uintptr_t module() const { return reinterpret_cast<uintptr_t>(module_); }

 private:
  std::string name_;
  int device_;
  Handle context_ = nullptr;
  Handle module_ = nullptr;
  Handle function_ = nullptr;
};

}  // namespace refkernels
