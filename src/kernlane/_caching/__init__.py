"""Keeps the work of kernel compilers from run to run, and keeps stale work out."""
