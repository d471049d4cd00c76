"""Which tests a run has, and what each declares."""
