"""Tensile's files, in and out. No package below this one knows Tensile's names."""
