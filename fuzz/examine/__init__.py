"""Trying one case on one build: the matrix of providers and levels, and the one question."""
