"""Reads the code of a build: its functions and basic blocks, and where in ORT's source they come from."""
