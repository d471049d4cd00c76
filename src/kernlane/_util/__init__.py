"""Small tools that know nothing of Kernlane."""
