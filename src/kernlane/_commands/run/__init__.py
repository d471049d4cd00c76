"""``kernlane run``."""
