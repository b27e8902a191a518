"""The terminal's filter for a model's text."""

from ortfuzz.fuzz.report.templates import one_line

__all__ = ["one_line"]
