"""Which builds have a bug."""
