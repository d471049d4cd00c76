"""Reads a project's sources without running them."""
