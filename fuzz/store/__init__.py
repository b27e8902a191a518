"""The crasher store: one folder per distinct bug."""
