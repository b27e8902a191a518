"""Finds what it takes for a reduced case to fail, which is what its title says."""
