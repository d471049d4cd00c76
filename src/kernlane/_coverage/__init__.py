"""Coverage of Python, C++ and kernels: recorded by every process of a run, then merged into one report."""
