"""Reads the code of a build: its functions, and where in ORT's source they come from."""
