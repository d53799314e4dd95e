"""Transformations of the machine IR, one to a file."""
