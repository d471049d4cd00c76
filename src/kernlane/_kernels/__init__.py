"""Finds a project's kernels in its sources, and follows how far each statement of theirs gets in a run."""
