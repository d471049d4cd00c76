"""Stands in for torch's caching allocator, whose large blocks hide a kernel's stray reads and writes."""
