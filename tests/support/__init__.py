"""Kernels from other compilers, with their launches and NumPy's answers. See `catalogue`."""
