"""Tuning kernels for a list of sizes, and opening the library that results."""

from gemmsmith.runtime.library import open_library

__all__ = ["open_library"]
