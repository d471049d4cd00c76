"""What Kernlane knows of each kernel compiler in a run with real devices."""
