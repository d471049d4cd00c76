"""The adapters that come with Kernlane. They use only what `StandIn` offers to any other."""
