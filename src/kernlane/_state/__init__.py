"""What Kernlane records: a run's journal and results, and the history between runs."""
