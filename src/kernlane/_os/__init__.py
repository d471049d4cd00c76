"""Processes, signals, files and the programs that Kernlane calls."""
