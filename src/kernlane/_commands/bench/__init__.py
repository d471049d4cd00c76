"""The speed gate: two revisions, timed in turns, and what the difference means."""
