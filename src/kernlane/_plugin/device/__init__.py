"""Watches what each test does to its device."""
