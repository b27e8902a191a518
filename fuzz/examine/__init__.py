"""Asking a build about one case: the matrix, the one question, and blame."""
