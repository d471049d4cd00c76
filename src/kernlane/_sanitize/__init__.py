"""``--sanitize``, and the native stack of a crash."""
