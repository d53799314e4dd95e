"""Finding the best kernels for a list of sizes. See docs/tune.md."""
