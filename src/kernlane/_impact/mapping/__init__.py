"""Makes the dependency map from what a coverage run has logged, and from the sources."""
