"""What Kernlane records: a run's journal, and the history between runs."""
