"""Shrinking a case while it keeps its finding."""
