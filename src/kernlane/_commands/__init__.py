"""What each command does, as a short sequence of steps."""
