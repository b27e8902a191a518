"""Regression cases that ship with ortfuzz, one crasher folder each."""
