"""Compiling kernels with no device: a stand-in GPU, and what Kernlane knows of JIT compilers."""
