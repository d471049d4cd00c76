"""Tells a failure that made-up values have caused from a real one, and carries a test on past the first kind."""
