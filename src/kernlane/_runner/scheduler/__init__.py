"""Which worker runs what, and where. Pure: it has no clock, process or file."""
