"""Frozen data that every layer shares: requests, results, targets, sizes and errors."""
