"""Runs and judges tests on the stand-in."""
