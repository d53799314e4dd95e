"""Tensile's files, in and out."""
