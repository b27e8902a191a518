"""The entries, a module for each family of operators."""
