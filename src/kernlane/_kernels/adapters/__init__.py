"""For each JIT, the hooks that tell `KernelCoverage` what it compiles and launches."""
