"""Makes CTest's tests items of the run."""
