"""Stored kernels and launches, and running them."""
