"""Autotuners: which configurations they run, and how the workers share the work of tuning."""
