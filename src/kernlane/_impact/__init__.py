"""Which files each test depends on, and so which tests a change can affect."""
