"""``kernlane merge``."""
