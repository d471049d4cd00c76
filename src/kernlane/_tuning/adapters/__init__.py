"""The tuning adapters that come with Kernlane."""
