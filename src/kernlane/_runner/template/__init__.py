"""The processes from which workers are forked, and the collecting that comes before the fork."""
